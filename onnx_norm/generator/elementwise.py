"""Operators on each element, with broadcasting."""

from __future__ import annotations

import numpy as np

from onnx_norm.generator.draft import ANY, FLOAT, FLOATS, NUMBERS, Draft, Operand, type_code
from onnx_norm.generator.registry import family

_INTEGERS = (np.int32, np.int32, np.int64, np.uint8, np.int8, np.uint32)


def _partner(d: Draft, x: Operand, edges: str = "") -> Operand:
    """Returns an operand that broadcasts with `x`, in either direction."""
    shape = [d.integer(1, 3) if size == 1 else size for size in d.broadcastable(x.shape)]
    shape = [size if size == full or full == 1 else 1 for size, full in _aligned(shape, x.shape)]
    if len(shape) == x.rank and d.chance(0.2):
        shape.insert(0, d.integer(1, 3))
    return d.tensor(shape, x.dtype, edges)


def _aligned(short: list[int], full: list[int]) -> zip[tuple[int, int]]:
    return zip(short, full[len(full) - len(short) :], strict=True)


@family("Abs Neg Relu Identity", weight=1, exact=True)
def exact_function(d: Draft, op: str) -> None:
    d.node(op, d.data(types=NUMBERS, edges="all"))


@family("Ceil Floor Round Sign IsNaN IsInf", weight=1, exact=True)
def step_function(d: Draft, op: str) -> None:
    x = d.data(edges="finite" if op == "Sign" else "all", exact=True)
    d.node(op, x, detect_negative=d.flag(), detect_positive=d.flag())


@family(
    """Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp HardSwish Log Mish Reciprocal Sigmoid Sin
    Sinh Softplus Softsign Sqrt Tan Tanh""",
    weight=1,
)
def real_function(d: Draft, op: str) -> None:
    types = FLOAT if op in ("Mish", "Softplus") else FLOATS  # ONNX Runtime's others overflow.
    d.node(op, d.data(types=types, edges="all", exact=True))


@family("Celu Elu Gelu HardSigmoid LeakyRelu Selu Shrink Swish ThresholdedRelu", weight=1)
def activation(d: Draft, op: str) -> None:
    d.node(
        op,
        d.data(edges="finite", exact=op in ("Shrink", "ThresholdedRelu")),
        alpha=d.maybe(0.5, 1.0, 2.0, -0.5),
        beta=d.maybe(0.0, 0.25),
        gamma=d.maybe(0.5, 2.0),
        bias=d.maybe(0.5, -1.0),
        lambd=d.maybe(0.0, 1.5),
        approximate=d.maybe("none", "tanh"),
    )


@family("Add Sub Mul", weight=1)
def arithmetic(d: Draft, op: str) -> None:
    x = d.data(types=NUMBERS, edges="all")
    d.node(op, *d.pick(list, reversed)([x, _partner(d, x, "all")]))


@family("Div Mod", weight=2)
def division(d: Draft, op: str) -> None:
    x = d.data(types=NUMBERS, edges="finite", exact=True)
    divisor = d.values(d.broadcastable(x.shape), x.dtype, "finite")
    if x.dtype.kind != "f":  # These stop a processor.
        divisor = np.where((divisor == 0) | (divisor == -1), 7, divisor).astype(x.dtype)
    d.node(op, x, d.given(divisor), fmod=1 if x.dtype.kind == "f" else d.flag())


@family("Pow")
def power(d: Draft, op: str) -> None:
    x = d.data(edges="all", exact=True)
    dtype = d.pick(x.dtype, x.dtype, np.int64, np.int32, np.float32) if d.opset >= 12 else x.dtype
    exponent = np.round(d.values(d.broadcastable(x.shape), dtype) * 2.0) / 2
    d.node(op, x, d.given(np.asarray(exponent, dtype)))


@family("Equal Greater GreaterOrEqual Less LessOrEqual", weight=1, exact=True)
def comparison(d: Draft, op: str) -> None:
    x = d.data(types=NUMBERS, edges="all", exact=True)
    d.node(op, x, _partner(d, x, "all"))


@family("And Or Xor Not", weight=1, exact=True)
def logic(d: Draft, op: str) -> None:
    x = d.data(types=[np.bool_])
    d.node(op, x, None if op == "Not" else _partner(d, x))


@family("BitwiseAnd BitwiseOr BitwiseXor BitwiseNot", weight=1, exact=True)
def bitwise(d: Draft, op: str) -> None:
    x = d.data(types=_INTEGERS, edges="all")
    d.node(op, x, None if op == "BitwiseNot" else _partner(d, x, "all"))


@family("BitShift", weight=1, exact=True)
def shift(d: Draft, op: str) -> None:
    x = d.data(types=[np.uint8, np.uint32], edges="all")
    amounts = d.between(d.broadcastable(x.shape), 0, x.dtype.itemsize * 8 - 1, x.dtype)
    d.node(op, x, d.given(amounts), direction=d.pick("LEFT", "RIGHT"))


@family("Max Min Mean Sum", weight=1)
def variadic(d: Draft, op: str) -> None:
    x = d.data(types=NUMBERS if op in ("Max", "Min") else FLOATS, edges="all")
    others = [d.tensor(d.broadcastable(x.shape), x.dtype, "all") for _ in range(d.integer(0, 2))]
    d.node(op, *d.pick(list, reversed)([x, *others]))


@family("PRelu")
def prelu(d: Draft, op: str) -> None:
    x = d.data(types=FLOAT)
    d.node(op, x, _partner(d, x))


@family("Where", weight=2, exact=True)
def where(d: Draft, op: str) -> None:
    x = d.data(types=ANY, edges="all")
    condition = d.tensor(d.broadcastable(x.shape), np.bool_)
    d.node(op, condition, *d.pick(list, reversed)([x, _partner(d, x, "all")]))


@family("Clip", exact=True)
def clip(d: Draft, op: str) -> None:
    x = d.data(types=NUMBERS, edges="all")
    low, high = (d.maybe(d.values([], x.dtype, "finite")) for _ in range(2))
    d.node(op, x, min=low, max=high)


@family("Cast CastLike", exact=True)
def cast(d: Draft, op: str) -> None:
    """A float that is out of an integer's range has no defined result."""
    dtype = np.dtype(d.pick(*ANY))
    sources = [t for t in ANY if dtype.kind != "u" or np.dtype(t).kind != "f"]
    x = d.data(types=sources, edges="" if dtype.kind == "i" else "all", exact=True)
    d.node(op, x, d.tensor([1], dtype) if op == "CastLike" else None, to=type_code(dtype))


@family("BitCast", weight=1, exact=True)
def bit_cast(d: Draft, op: str) -> None:
    d.node(op, d.data(types=FLOAT, exact=True), to=type_code(d.pick(np.int32, np.uint32)))


@family("Dropout", weight=1, exact=True)
def dropout(d: Draft, op: str) -> None:
    results = d.integer(1, 2) if d.opset >= 12 else 1  # ONNX Runtime has no mask before that.
    x, is_training = d.data(edges="all"), d.maybe(d.stored(np.array(False)))
    d.node(op, x, ratio=d.maybe(0.0, 0.3), training_mode=is_training, results=results)
