"""Subgraphs, sequences and optionals."""

from __future__ import annotations

import numpy as np
import onnx

from onnx_norm.generator.draft import FLOAT, Draft, Operand, type_code
from onnx_norm.generator.registry import family


def _graph(text: str) -> onnx.GraphProto:
    return onnx.parser.parse_graph(text)


def _floats(rank: int) -> str:
    return f"float[{', '.join('?' * rank)}]" if rank else "float"


@family("If", exact=True)
def branch(d: Draft, op: str) -> None:
    """The branches may differ in size."""
    x = d.data(range(1, 4), FLOAT)
    steps = (f"Neg({x.name})", f"Concat<axis = 0>({x.name}, {x.name})", f"Transpose({x.name})")
    then, otherwise = (
        _graph(f"{side} () => ({_floats(x.rank)} {name}) {{ {name} = {d.pick(*steps)} }}")
        for side in ("then", "otherwise")
        for name in [f"{x.name}_{side}"]
    )
    d.node(op, d.tensor(d.pick([], [1]), np.bool_), then_branch=then, else_branch=otherwise)


@family("Loop", weight=4)
def loop(d: Draft, op: str) -> None:
    """The carried value may grow, and the body may stop the loop."""
    if d.chance(0.25):
        _shifting_loop(d)
        return
    x = d.data(range(1, 3), FLOAT, least=1)
    kind, grows, stacks, stops = _floats(x.rank), d.chance(0.3), d.chance(0.5), d.chance(0.4)
    step = f"Concat<axis = 0>(@v, {x.name})" if grows else f"Add(@v, {x.name})"
    stop = d.stored(np.array(d.integer(0, 2), np.float32)).name
    body = f"""body (int64 @i, bool @go, {kind} @v)
        => (bool @again, {kind} @next{", float @seen" * stacks}) {{
        @n = Cast<to = 1>(@i)
        @again = {f"Less(@n, {stop})" if stops else "Identity(@go)"}
        @next = {step}
        {"@seen = ReduceSum<keepdims = 0>(@v)" * stacks}
    }}""".replace("@", f"{x.name}_")
    count = d.integer(d.pick(0, 1, 1), 4)
    d.node(
        op,
        d.maybe(count) if stops else count,
        np.array(True) if stops else d.maybe(np.array(True)),
        x,
        body=_graph(body),
        results=1 + stacks,
    )


def _shifting_loop(d: Draft) -> None:
    """Two carried values change places, and each iteration's is stacked."""
    x = d.data(range(1, 4), FLOAT, least=1)
    kind = _floats(x.rank)
    body = f"""body (int64 @i, bool @go, {kind} @a, {kind} @b)
        => (bool @again, {kind} @sum, {kind} @old, {kind} @seen) {{
        @again = Identity(@go)
        @sum = Sub(@a, @b)
        @old = Identity(@a)
        @seen = {d.pick("Transpose", "Neg")}(@b)
    }}""".replace("@", f"{x.name}_")
    operands = (d.integer(1, 5), d.maybe(np.array(True)), x, d.tensor(x.shape))
    d.node("Loop", *operands, body=_graph(body), results=3)


@family("Scan", weight=4)
def scan(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), FLOAT, least=1)
    axis = d.maybe(d.axis(x.rank))
    kind, row = _floats(x.rank - 1), np.delete(x.shape, axis or 0).tolist()
    body = f"""body ({kind} @sum, {kind} @row) => ({kind} @next, {kind} @seen) {{
        @next = Add(@sum, @row)
        @seen = Mul(@sum, @row)
    }}""".replace("@", f"{x.name}_")
    d.node(
        op,
        d.tensor(row),
        x,
        body=_graph(body),
        num_scan_inputs=1,
        scan_input_axes=None if axis is None else [axis],
        scan_input_directions=d.maybe([0], [1]),
        scan_output_axes=d.maybe([d.axis(x.rank)]),
        scan_output_directions=d.maybe([0], [1]),
        results=2,
    )


def _sequence(d: Draft, x: Operand) -> str:
    """Returns a sequence of at least one part of `x`."""
    if d.chance(0.35):
        return (_collected if d.chance(0.6) else _chosen)(d, x)
    if d.chance(0.3):
        other = d.tensor([d.pick(x.shape[0], d.integer(1, 4)), *x.shape[1:]])
        return d.add("SequenceConstruct", [x, other])
    axis = d.axis(x.rank)
    first = d.integer(1, size := x.shape[axis])  # ONNX Runtime joins empty parts wrongly.
    split = d.pick(None, d.integer(1, 3), [n for n in (first, size - first) if n])
    inputs = [x] if split is None else [x, split]
    return d.add("SplitToSequence", inputs, axis=axis, keepdims=d.flag() if split is None else None)


def _collected(d: Draft, x: Operand) -> str:
    """As PyTorch's script appends to a list, in a loop over another or over a count."""
    rows = d.add("SplitToSequence", [x], axis=d.axis(x.rank))
    zero, name = d.stored(np.array(0)).name, f"{rows}_"
    steps = (
        f"@row = SequenceAt({rows}, @i) @next = SequenceInsert(@list, @row)",
        f"@row = SequenceAt({rows}, @i) @next = SequenceInsert(@list, @row, {zero})",
        f"@row = SequenceAt({rows}, @i) @some = SequenceInsert(@list, @row) @new = Neg(@row)"
        " @next = SequenceInsert(@some, @new)",
        f"@some = SequenceInsert(@list, {x.name}) @row = SequenceAt(@some, {zero})"
        " @new = Neg(@row) @next = SequenceInsert(@list, @new)",
    )
    body = f"""body (int64 @i, bool @go, seq(float[]) @list) => (bool @again, seq(float[]) @next) {{
        @again = Identity(@go) {d.pick(*steps)}
    }}""".replace("@", name)
    first = d.add("SequenceConstruct", [x]) if d.chance(0.3) else d.add("SequenceEmpty", [])
    return d.add(
        "Loop", [d.add("SequenceLength", [rows]), np.array(True), first], body=_graph(body)
    )


def _chosen(d: Draft, x: Operand) -> str:
    """The branches of an If may give sequences of different lengths."""
    condition = d.tensor([], np.bool_)
    then, otherwise = (
        _graph(f"{name} () => (seq(float[]) {name}) {{ {name} = SequenceConstruct({listed}) }}")
        for side in ("then", "otherwise")
        for name in [f"{condition.name}_{side}"]
        for listed in [", ".join([x.name] * d.integer(1, 3))]
    )
    return d.add("If", [condition], then_branch=then, else_branch=otherwise)


@family("SplitToSequence SequenceConstruct SequenceAt", weight=1, exact=True)
def sequence_at(d: Draft, op: str) -> None:
    d.node("SequenceAt", _sequence(d, d.data(range(1, 4), FLOAT, least=1)), d.integer(-2, 1))


@family("SequenceLength", weight=1, exact=True)
def sequence_length(d: Draft, op: str) -> None:
    d.node(op, _sequence(d, d.data(range(1, 4), FLOAT, least=1)))


@family(
    "ConcatFromSequence SequenceEmpty SequenceErase SequenceInsert SequenceMap",
    weight=1,
    exact=True,
)
def concat_from_sequence(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), FLOAT, least=1)
    parts, position = _sequence(d, x), d.pick([], [d.integer(-1, 1)])
    if op == "SequenceEmpty":
        parts = d.add("SequenceInsert", [d.add(op, [], dtype=d.maybe(type_code(x.dtype))), x])
    elif op == "SequenceInsert":
        parts = d.add(op, [parts, x, *position])
    elif op == "SequenceErase":
        parts = d.add(op, [parts, *position])
    elif op == "SequenceMap":
        body = f"body ({_floats(x.rank)} @a) => ({_floats(x.rank)} @b) {{ @b = Transpose(@a) }}"
        parts = d.add(op, [parts], body=_graph(body.replace("@", f"{x.name}_")))
    d.node("ConcatFromSequence", parts, axis=d.axis(x.rank), new_axis=d.flag())


@family("Optional OptionalGetElement OptionalHasElement", weight=1, exact=True)
def optional(d: Draft, op: str) -> None:
    x = d.data(types=FLOAT)
    wrapped = x if op != "Optional" and d.chance(0.3) else d.add("Optional", [x])
    d.node("OptionalGetElement" if op == "Optional" else op, wrapped)
