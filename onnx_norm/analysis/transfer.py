"""For each operator, the range of its results from those of its operands, before they wrap."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import onnx_ir as ir

from lowering.common import intervals
from lowering.common.dtypes import BOOL, Array, element_type
from lowering.common.intervals import ANY, ONE, ZERO, Interval
from onnx_norm.analysis.facts import Facts

# Those of the positive doubles.
_LOGARITHMS = Interval(-745, 710)


class KnownRanges(Protocol):
    facts: Facts

    def of(self, value: ir.Value) -> Interval: ...
    def dims(self, value: ir.Value) -> list[Interval] | None: ...
    def any_size(self) -> Interval: ...


@dataclass(frozen=True)
class Operands:
    """What is known of a node's operands. Indexing gives one's range."""

    node: ir.Node
    ranges: KnownRanges

    def __getitem__(self, index: int) -> Interval:
        return self.get(index, ANY)

    def get(self, index: int, default: Interval) -> Interval:
        value = self._value(index)
        return default if value is None else self.ranges.of(value)

    def every(self) -> list[Interval]:
        return [self[index] for index in range(len(self.node.inputs))]

    @property
    def is_integer(self) -> bool:
        return bool((dtype := element_type(self.node.inputs[0])) and dtype.is_integer())

    def number(self, name: str, default: int) -> int:
        return self.node.attributes.get_int(name, default)

    def constant(self, index: int) -> Array | None:
        value = self._value(index)
        return None if value is None else self.ranges.facts.constant(value, 64)

    def dims(self, index: int = 0) -> list[Interval] | None:
        value = self._value(index)
        return None if value is None else self.ranges.dims(value)

    def count(self, axes: Sequence[int] | None = None, index: int = 0) -> Interval:
        """The number of elements along these axes of an operand, or along all."""
        dims = self.dims(index)
        if dims is None or any(not -len(dims) <= axis < len(dims) for axis in axes or ()):
            return self.ranges.any_size()
        chosen = dims if axes is None else [dims[axis] for axis in {a % len(dims) for a in axes}]
        total = functools.reduce(operator.mul, chosen, ONE)
        return total if total.low == total.high else total & self.ranges.any_size()

    def along(self, position: int, name: str) -> Interval:
        """The same along axes that an operand or an attribute gives, and which may be unknown."""
        if self._value(position) is None:
            axes = list(self.node.attributes.get_ints(name, ()))
        elif (given := self.constant(position)) is not None:
            axes = given.ravel().tolist()
        else:
            dims = [dim | ONE for dim in self.dims() or [self.ranges.any_size()]]
            return functools.reduce(operator.mul, dims)
        return self.count(axes if axes or self.number("noop_with_empty_axes", 0) else None)

    @property
    def reduced(self) -> Interval:
        return self.along(1, "axes")

    def _value(self, index: int) -> ir.Value | None:
        return self.node.inputs[index] if index < len(self.node.inputs) else None


Transfer: TypeAlias = Callable[[Operands], Interval | Sequence[Interval]]


def _hull(ranges: Sequence[Interval]) -> Interval:
    return functools.reduce(operator.or_, ranges) if ranges else ZERO


def _sum(x: Operands, terms: Interval, count: Interval) -> Interval:
    """It holds every partial sum too. Rounding can at most double a sum of floats."""
    return (terms | ZERO) * (count | ZERO) * (ONE if x.is_integer else Interval(1, 2))


def _product(x: Operands, count: Interval) -> Interval:
    return intervals.power(x[0], count) if x.is_integer else ANY


def _position(count: Interval) -> Interval:
    return Interval(0, max(count.high - 1, 0))


def _extreme(x: Operands, end: str) -> Interval:
    """Of nothing, it is the type's last value."""
    nothing = getattr(Interval.of_type(element_type(x.node.inputs[0])), end)
    return x[0] if x.reduced.low > 0 else x[0] | Interval(nothing, nothing)


def _cast(x: Operands) -> Interval:
    dtype = element_type(x.node.outputs[0])
    is_narrow = dtype is None or (dtype.is_floating_point() and dtype.bitwidth < 16)
    if dtype is None or dtype == BOOL or is_narrow:
        return ANY
    # ONNX gives no integer for an infinity.
    return _finite_part(x.node.inputs[0], x.ranges) if dtype.is_integer() else x[0]


def _finite_part(value: ir.Value | None, ranges: KnownRanges) -> Interval:
    """The range of its finite elements. A logarithm's are small, even once they are scaled."""
    whole = ANY if value is None else ranges.of(value)
    node = value.producer() if value else None
    if node is None or node.domain or whole.magnitude < math.inf:
        return whole
    if node.op_type == "Log":
        return _LOGARITHMS
    factor = Operands(node, ranges)[1]
    if node.op_type not in ("Div", "Mul") or factor.magnitude == math.inf or abs(factor).low == 0:
        return whole
    scale = operator.truediv if node.op_type == "Div" else operator.mul
    return _finite_part(node.inputs[0], ranges).corners(factor, scale).as_type(element_type(value))


def _clip(x: Operands) -> Interval:
    low = x.node.attributes.get_float("min", -math.inf)
    high = x.node.attributes.get_float("max", math.inf)
    raised = x[0].corners(x.get(1, Interval(low, low)), max)
    return raised.corners(x.get(2, Interval(high, high)), min)


def _divide(x: Operands) -> Interval:
    if x.is_integer:
        return intervals.quotient(x[0], x[1])
    return ANY if x[1].low <= 0 <= x[1].high else x[0].corners(x[1], operator.truediv)


def _mod(x: Operands) -> Interval:
    most = max(abs(x[1]).high - x.is_integer, 0)
    signs = x[0] if x.number("fmod", 0) else x[1]
    return Interval(-most, most) & (signs | ZERO)


def _bitwise_and(x: Operands) -> Interval:
    masks = [each.high for each in x.every() if each.low >= 0]
    return Interval(0, min(masks)) if masks else intervals.any_bits(x[0], x[1])


def _shift(x: Operands) -> Interval:
    if x.node.attributes.get_string("direction") == "RIGHT":
        return x[0] | ZERO
    return (x[0] | ZERO) * intervals.power(Interval(2, 2), x[1])


def _shape(x: Operands) -> list[Interval] | None:
    dims = x.dims()
    return dims and dims[x.number("start", 0) : x.node.attributes.get_int("end")]


def _any_dimension(x: Operands) -> Interval:
    dims = _shape(x)
    return x.ranges.any_size() if dims is None else _hull(dims)


def _gather(x: Operands) -> Interval:
    """One dimension of a shape is often static where another is not."""
    source, chosen = x.node.inputs[0] and x.node.inputs[0].producer(), x.constant(1)
    if source and source.op_type == "Shape" and not source.domain and chosen is not None:
        dims = _shape(Operands(source, x.ranges)) or []
        if all(-len(dims) <= index < len(dims) for index in chosen.flat):
            return _hull([dims[index] for index in chosen.flat])
    return x[0]


def _scatter(x: Operands) -> Interval:
    reduction = x.node.attributes.get_string("reduction", "none")
    if reduction == "add":
        return _sum(x, x[0], ONE) + _sum(x, x[2], x.count(index=1))
    return ANY if reduction == "mul" else x[0] | x[2]


def _gemm(x: Operands) -> Interval:
    if any(x.node.attributes.get_float(name, 1) != 1 for name in ("alpha", "beta")):
        return ANY
    return _sum(x, x[0] * x[1], x.count([1 - x.number("transA", 0)])) + x.get(2, ZERO)


def _einsum(x: Operands) -> Interval:
    terms, arrow, kept = (
        x.node.attributes.get_string("equation", "").replace(" ", "").partition("->")
    )
    if arrow and "..." in terms and "..." not in kept:
        return ANY
    summed: dict[str, Interval] = {}
    for index, term in enumerate(terms.split(",")):
        head, _, tail = term.partition("...")
        for axis, letter in (*enumerate(head), *enumerate(tail, -len(tail))):
            if letter not in kept:
                summed[letter] = summed.get(letter, ONE) | x.count([axis], index)
    count = functools.reduce(operator.mul, summed.values(), ONE)
    return _sum(x, functools.reduce(operator.mul, x.every()), count)


def _filled(x: Operands) -> Interval:
    value = x.node.attributes.get_tensor("value")
    return ZERO if value is None else Interval.of_array(value.numpy())


def _pad(x: Operands) -> Interval:
    value = x.node.attributes.get_float("value", 0)
    return x[0] | x.get(2, Interval(value, value))


def _range(x: Operands) -> Interval:
    if not x.is_integer:
        return (x[0] | x[1]) * Interval(1, 2) | ZERO
    return Interval(x[0].low, max(x[0].low, x[1].high - 1)) if x[2].low > 0 else x[0] | x[1]


def _of_integers(transfer: Transfer) -> Transfer:
    return lambda x: transfer(x) if x.is_integer else ANY


def _for_each(op_types: str, transfer: Transfer) -> dict[str, Transfer]:
    return dict.fromkeys(op_types.split(), transfer)


# A list has one range for each result; a single range stands for all.
TRANSFERS: dict[str, Transfer] = {
    **_for_each(
        """Compress DepthToSpace Expand Flatten GatherElements GatherND Identity Reshape
        ReverseSequence Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze""",
        lambda x: x[0],
    ),
    **_for_each("CenterCropPad Trilu", lambda x: x[0] | ZERO),
    **_for_each("Scatter ScatterElements ScatterND", _scatter),
    **_for_each("ArgMax ArgMin", lambda x: _position(x.count([x.number("axis", 0)]))),
    **_for_each("BitwiseOr BitwiseXor", lambda x: intervals.any_bits(x[0], x[1])),
    **_for_each("EyeLike HardSigmoid Hardmax Sigmoid Softmax", lambda _: Interval(0, 1)),
    **_for_each("Cos Erf Sign Sin Softsign Tanh", lambda _: Interval(-1, 1)),
    "Abs": lambda x: abs(x[0]),
    "Add": lambda x: x[0] + x[1],
    "BitShift": _shift,
    "BitwiseAnd": _bitwise_and,
    "BitwiseNot": lambda x: -x[0] - ONE,
    "Cast": _cast,
    "Ceil": lambda x: x[0].map(math.ceil),
    "Clip": _clip,
    "Concat": lambda x: _hull(x.every()),
    "ConstantOfShape": _filled,
    "CumProd": lambda x: _product(x, x.along(1, "axis")),
    "CumSum": lambda x: _sum(x, x[0], x.along(1, "axis")),
    "Div": _divide,
    "Einsum": _of_integers(_einsum),
    "Floor": lambda x: x[0].map(math.floor),
    "Gather": _gather,
    "Gemm": _of_integers(_gemm),
    "MatMul": _of_integers(lambda x: _sum(x, x[0] * x[1], x.count([-1]))),
    "Max": lambda x: functools.reduce(lambda a, b: a.corners(b, max), x.every()),
    "MaxPool": lambda x: [ANY, Interval(-1, x.count().high)],
    "Min": lambda x: functools.reduce(lambda a, b: a.corners(b, min), x.every()),
    "Mod": _mod,
    "Mul": lambda x: x[0] * x[1],
    "Neg": lambda x: -x[0],
    "NonMaxSuppression": lambda x: _position(x.count(index=1)),
    "NonZero": lambda x: _position(_any_dimension(x)),
    "OneHot": lambda x: x[2],
    "Pad": _pad,
    "Pow": _of_integers(lambda x: intervals.power(x[0], x[1])),
    "PRelu": lambda x: x[0] | x[0] * x[1],
    "Range": _range,
    "ReduceL1": lambda x: _sum(x, abs(x[0]), x.reduced),
    "ReduceL2": _of_integers(lambda x: _sum(x, abs(x[0]), x.reduced)),
    "ReduceMax": lambda x: _extreme(x, "low"),
    "ReduceMean": _of_integers(lambda x: x[0] | ZERO),
    "ReduceMin": lambda x: _extreme(x, "high"),
    "ReduceProd": lambda x: _product(x, x.reduced),
    "ReduceSum": lambda x: _sum(x, x[0], x.reduced),
    "ReduceSumSquare": lambda x: _sum(x, abs(x[0]) * abs(x[0]), x.reduced),
    "Relu": lambda x: x[0].corners(ZERO, max),
    "Round": lambda x: x[0].map(round),
    "Shape": _any_dimension,
    "Size": lambda x: x.count(),
    "Sqrt": lambda x: x[0].corners(ZERO, max).map(math.sqrt),
    "Sub": lambda x: x[0] - x[1],
    "TensorScatter": lambda x: x[0] | x[1],
    "TopK": lambda x: [x[0], _position(x.count([x.number("axis", -1)]))],
    "Unique": lambda x: [x[0], *[x.count() | ZERO] * 3],
    "Where": lambda x: x[1] | x[2],
}

# What a kernel may hold on the way to a result that is smaller.
INTERMEDIATES: dict[str, Callable[[Operands], Interval]] = {
    "Mod": lambda x: intervals.quotient(x[0], x[1]),
    "Range": lambda x: x[1] - x[0],
    "ReduceL2": lambda x: _sum(x, abs(x[0]) * abs(x[0]), x.reduced),
    "ReduceMean": lambda x: _sum(x, x[0], x.reduced),
}
