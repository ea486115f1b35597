"""Loop and Scan."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from lowering.common.dtypes import BOOL, INT64
from lowering.common.errors import ShapeVaries, Unsupported
from lowering.common.graphs import appended_to
from lowering.core import limits, sizes
from lowering.core.builder import Builder, Iteration
from lowering.core.containers import Maybe, Stack, TensorList, Value, flattened, rebuilt
from lowering.core.registry import Site, Subgraph, rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor, concat, stack
from lowering.ops.recurrent import require_lengths
from lowering.ops.sequences import optional_get_element


@rule("Loop")
def loop(
    count: Tensor | None = None,
    loop_condition: Tensor | None = None,
    *initial: Value,
    body: Subgraph,
    site: Site,
) -> list[Value]:
    true = site.builder.constant(True, BOOL)
    iterations = sizes.INT64_MAX if count is None else sizes.maximum(count.item(), 0)
    # With no condition operand the spec ignores the body's, but ONNX Runtime obeys it.
    again = true if loop_condition is None else loop_condition.reshape([])
    state, done, rows = as_declared(initial, body.graph.inputs[2:], site.builder), 0, []
    # Unrolled, a sequence's tensors may differ in shape, and an empty optional needs none.
    is_short = isinstance(iterations, int) and iterations <= limits.MAX_UNROLLED_WITH_CONTAINERS
    if is_short and not all(isinstance(x, Tensor) for x in state):
        while done != iterations and again.constant is not None and again.constant.all():
            number = site.builder.constant(done, INT64)
            again, *results = body.repeated(number, true, *state, iteration=[done])
            state, done, again = results[: len(state)], done + 1, again.reshape([])
            rows.append([x.unsqueeze([0]) for x in results[len(state) :]])
    if not done or not (done == iterations or again.constant is not None):
        looped = functools.partial(_looped, done, iterations, again, state, body, site)
        try:
            state, scanned = looped(scans_lists=True)
        except ShapeVaries:
            state, scanned = looped(scans_lists=False)
        rows.append(scanned)
    return [*state, *(concat(column, 0) for column in zip(*rows, strict=True))]


def _looped(
    first: int,
    end: Dim,
    again: Tensor,
    state: Sequence[Value],
    body: Subgraph,
    site: Site,
    *,
    scans_lists: bool,
) -> tuple[list[Value], list[Tensor]]:
    """With `scans_lists`, what the body only appends to a sequence becomes a scan output."""
    builder, formals = site.builder, body.graph.inputs[2:]
    state = as_declared(state, formals, site.builder)
    lists = {i: x for i, x in enumerate(state) if isinstance(x, TensorList) and scans_lists}
    lists = {i: x for i, x in lists.items() if appended_to(formals[i], body.graph.outputs[1 + i])}
    paths = [[x for i, x in enumerate(state) if i not in lists]]

    def merged(tensors: Sequence[Tensor], given: Mapping[int, Value]) -> list[Value]:
        others = iter(rebuilt(paths, iter(tensors)))
        return [given[i] if i in lists else next(others) for i in range(len(state))]

    def step(iteration: Dim, carried: Sequence[Tensor]) -> Iteration:
        number, true = builder.constant(first + iteration, INT64), again.lift(True)
        arguments = merged(carried, {i: x.with_runs() for i, x in lists.items()})
        lower = body if scans_lists else body.repeated
        goes_on, *results = lower(number, true, *arguments, iteration=[first + iteration])
        following = as_declared(results[: len(state)], formals, site.builder)
        paths[1:] = [[x for i, x in enumerate(following) if i not in lists]]
        appended = [stack(results[i].tensors(), 0) for i in lists]
        scanned = [*appended, *results[len(state) :]]
        return Iteration(flattened(paths[1], builder), scanned, goes_on.reshape([]), len(lists))

    starts = flattened(paths[0], builder)
    tensors = builder.loop(end - first, starts, step, again)
    scanned = tensors[len(starts) :]
    grown = {
        i: before.with_runs(*before.runs, Stack(x.reshape([x.shape[0] * x.shape[1], *x.shape[2:]])))
        for (i, before), x in zip(lists.items(), scanned, strict=False)
    }
    return merged(tensors, grown), scanned[len(lists) :]


def as_declared(
    values: Sequence[Value | None], formals: Sequence[ir.Value], builder: Builder
) -> list[Value]:
    """An optional and its element can stand for each other."""

    def conformed(x: Value | None, formal: ir.Value) -> Value:
        if x is None:
            raise Unsupported("a value that is needed is absent")
        if isinstance(formal.type, ir.OptionalType) and not isinstance(x, Maybe):
            return Maybe(builder.constant(True, BOOL), x)
        return x if isinstance(formal.type, ir.OptionalType) else optional_get_element(x)

    if len(values) != len(formals):
        raise Unsupported(f"a subgraph takes {len(formals)} values, not {len(values)}")
    return [*map(conformed, values, formals)]


@rule("Scan", since=9)
def scan(
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    batch_index: Sequence[Dim] = (),
) -> list[Tensor]:
    if not 0 < num_scan_inputs <= len(operands):
        raise Unsupported("num_scan_inputs does not suit the operands")
    builder, states = operands[0].builder, len(operands) - num_scan_inputs
    rows = [x.moveaxis(_nth(scan_input_axes, i), 0) for i, x in enumerate(operands[states:])]
    count = rows[0].shape[0]
    for x in rows:
        builder.require(sizes.equal(x.shape[0], count), "the scanned axes differ in length")
        builder.commit(x)

    def step(iteration: Dim, carried: Sequence[Tensor]) -> Iteration:
        places = [
            count - 1 - iteration if _nth(scan_input_directions, i) else iteration
            for i in range(len(rows))
        ]
        slices = (x.at(0, place) for x, place in zip(rows, places, strict=True))
        results = body(*carried, *slices, iteration=[*batch_index, iteration])
        return Iteration(results[:states], results[states:])

    results = builder.loop(count, operands[:states], step)
    return results[:states] + [
        (x.flip(0) if _nth(scan_output_directions, i) else x).moveaxis(0, _nth(scan_output_axes, i))
        for i, x in enumerate(results[states:])
    ]


@rule("Scan", since=8)
def scan_of_batches(
    lengths: Tensor | None,
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Tensor]:
    """One scan for each index of the first axis. Short sequences' results end in zeros."""
    states = len(operands) - num_scan_inputs
    if not 0 <= states < len(operands) or any(x.rank < 2 for x in operands[states:]):
        raise Unsupported("num_scan_inputs does not suit the operands")
    builder, (batch, steps, *_) = operands[0].builder, operands[-1].shape
    for index, x in enumerate(operands):
        builder.require(sizes.equal(x.shape[x.axis(0)], batch), "the batches differ in size")
        if index >= states:
            builder.require(sizes.equal(x.shape[1], steps), "the scanned axes differ in length")
    if lengths is not None:
        require_lengths(lengths, batch, steps)

    def one_sequence(iteration: Dim, _: Sequence[Tensor]) -> Iteration:
        count = steps if lengths is None else sizes.maximum(lengths.at(0, iteration).item(), 0)
        own = [x.at(0, iteration) for x in operands]
        own[states:] = [x.slice(0, 0, count) for x in own[states:]]
        results = scan(
            *own,
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
            batch_index=[iteration],
        )
        results[states:] = [
            x.pad([0] * x.rank, [steps - count, *[0] * (x.rank - 1)]) for x in results[states:]
        ]
        return Iteration([], results)

    return builder.loop(batch, [], one_sequence)


def _nth(numbers: Sequence[int], index: int) -> int:
    return numbers[index] if index < len(numbers) else 0
