"""Reductions and cumulative sums."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from lowering.common.dtypes import FLOAT, FLOATS, INT32, INT64, INTEGERS, WIDE_FLOATS, extremes
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard._axes import (
    REDUCTIONS,
    flipped,
    has_known_axes,
    larger,
    padded_at_end,
    reduced_axes,
    size_product,
    without_axes,
)
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    REDUCTIONS,
    uses="Unsqueeze",
    lifts="constant empty-axes noop_with_empty_axes",
    when=has_known_axes,
)
def listed_axes(x: Expr, listed: Expr | None = None, *, op_type: str, **attributes: Any) -> Expr:
    """Names the axes of a reduction. Over none, it only maps each element."""
    if axes := reduced_axes(x, listed, attributes):
        return op[op_type](x, axes=axes, keepdims=attributes.get("keepdims"))
    return op[op_type](x.unsqueeze(0), axes=[0], keepdims=0)


@decomposition(
    "ReduceSum", since=11, types=INTEGERS, uses="CumSum Pad Slice Squeeze", when=has_known_axes
)
def sum_by_cum_sum(x: Expr, listed: Expr | None = None, **attributes: Any) -> Expr:
    """An integer sum is the last of its running sums."""
    axes = reduced_axes(x, listed, attributes) or []
    return without_axes(functools.reduce(sum_along, axes, x), axes, attributes)


def sum_along(x: Expr, axis: int) -> Expr:
    """Sums along one axis, which stays with a size of 1."""
    if not (x.dims or [])[axis]:  # It may be empty.
        x = op.Pad(x, pads=[int(number == axis) for number in range(2 * x.rank)])
    return op.CumSum(x, x.index(axis), reverse=1).slice(axis, 0, 1)


# Three digits of this base cover 64 bits, and double holds a sum of 2**31 of them.
_DIGIT_BITS = 22


@decomposition("ReduceSum", types=INTEGERS, uses="Add Div Mul ReduceSum:int64 Sub")
def reduce_sum(x: Expr, *axes: Expr, **attributes: Any) -> Expr:
    """Sums digit by digit, which is exact and wraps even where ReduceSum goes through double."""
    base = x.constant(2**_DIGIT_BITS, INT64)

    def summed(rest: Expr, digits: int) -> Expr:
        if digits == 1:
            return op.ReduceSum(rest, *axes, **attributes)
        higher = rest / base
        lowest = summed(rest - higher * base, 1)
        return summed(higher, digits - 1) * base + lowest

    return summed(x.cast(INT64), math.ceil(x.dtype.bitwidth / _DIGIT_BITS)).cast(x.dtype)


@decomposition("ReduceL1", types=INTEGERS, uses="Abs Add Div Mul ReduceSum Sub")
@decomposition("ReduceSumSquare", types=INTEGERS, uses="Add Div Mul ReduceSum Sub")
def reduce_mapped(x: Expr, *axes: Expr, op_type: str, **attributes: Any) -> Expr:
    return reduce_sum(abs(x) if op_type == "ReduceL1" else x * x, *axes, **attributes)


def _count(x: Expr, listed: Expr | None, attributes: dict[str, Any]) -> int | None:
    """Returns the number of elements in each mean, if int32 holds its square."""
    sizes = _reduced_sizes(x, listed, attributes)
    return None if sizes is None or (count := math.prod(sizes.values())) ** 2 >= 2**31 else count


def _has_room(x: Expr, listed: Expr | None = None, *, site: Site, **attributes: Any) -> bool:
    has_int64 = not site.context.target.held_narrower(INT64)
    is_short = _count(x, listed, attributes) is not None
    return has_known_axes(x, listed, **attributes) and (has_int64 or is_short)


@decomposition(
    "ReduceMean",
    types=[INT32, INT64],
    uses="Add And Div Gather Greater Less Max Mul ReduceSum Shape Sub",
    when=_has_room,
)
def integer_mean(x: Expr, listed: Expr | None = None, **attributes: Any) -> Expr:
    """Sums the quotients by the count and their remainders apart, so that neither sum can wrap."""
    if not (axes := reduced_axes(x, listed, attributes)):
        return x
    count = larger(size_product([x.size(axis) for axis in axes]), 1)
    wide = x.cast(INT64) if _count(x, listed, attributes) is None else x
    divisor = x.index(count).cast(wide.dtype)
    quotients = wide / divisor
    whole, rest = (
        op.ReduceSum(each, axes=axes, keepdims=attributes.get("keepdims"))
        for each in (quotients, wide - quotients * divisor)
    )
    carry = rest / divisor
    whole, rest = whole + carry, rest - carry * divisor
    # The mean is rounded towards 0.
    is_over, is_under = (whole > 0) & (rest < 0), (whole < 0) & (rest > 0)
    return (whole - is_over.cast(wide.dtype) + is_under.cast(wide.dtype)).cast(x.dtype)


def _reduced_sizes(
    x: Expr, listed: Expr | None, attributes: dict[str, Any]
) -> dict[int, int] | None:
    """Returns the size of each reduced axis, if all are static."""
    if (reduced := reduced_axes(x, listed, attributes)) is None or (dims := x.dims) is None:
        return None
    sizes = {axis: size for axis in reduced if (size := dims[axis]) is not None}
    return sizes if len(sizes) == len(reduced) else None


def _has_static_axes(x: Expr, listed: Expr | None = None, **attributes: Any) -> bool:
    return _reduced_sizes(x, listed, attributes) is not None


@decomposition(
    "ReduceProd", types=INTEGERS, uses="Mul ReduceProd Slice Squeeze", when=_has_static_axes
)
def reduce_prod(x: Expr, listed: Expr | None = None, **attributes: Any) -> Expr:
    """Multiplies integers in a tree of Muls, which is exact and wraps."""
    sizes = _reduced_sizes(x, listed, attributes) or {}
    if 0 in sizes.values():
        return op.ReduceProd(
            x.cast(FLOAT), axes=[*sizes], keepdims=attributes.get("keepdims")
        ).cast(x.dtype)
    for axis, size in sizes.items():
        x = _product(x, axis, size)
    return without_axes(x, [*sizes], attributes)


def _product(x: Expr, axis: int, size: int) -> Expr:
    if size == 1:
        return x

    def part(start: int, end: int) -> Expr:
        return op.Slice(x, starts=[start], ends=[end], axes=[axis])

    half = size // 2
    result = _product(part(0, half) * part(half, 2 * half), axis, half)
    return result * part(size - 1, size) if size % 2 else result


_log_sum_exp = functools.partial(
    decomposition,
    "ReduceLogSumExp",
    uses="Add Clip Exp Log ReduceMax ReduceSum Sub",
    grade=Grade.ROUNDING,
)


@_log_sum_exp(types=WIDE_FLOATS)
@_log_sum_exp(types=FLOATS, lifts="finite_only", widen=True)
def reduce_log_sum_exp(x: Expr, *axes: Expr, **attributes: Any) -> Expr:
    """Shifts by the maximum, since ONNX's function body overflows."""

    def finite_maximum(**keepdims: int) -> Expr:
        return op.Clip(op.ReduceMax(x, *axes, **(attributes | keepdims)))

    shifted = op.Exp(x - finite_maximum(keepdims=1))
    return op.Log(op.ReduceSum(shifted, *axes, **attributes)) + finite_maximum()


def _has_elements(x: Expr, listed: Expr | None = None, **attributes: Any) -> bool:
    return has_known_axes(x, listed, **attributes) and 0 not in (x.dims or ())


def _extreme(op_type: str, **options: Any) -> Callable[..., Any]:
    uses = f"Arg{op_type.removeprefix('Reduce')} GatherElements Pad Squeeze"
    return decomposition(op_type, since=11, uses=uses, when=_has_elements, **options)


@_extreme("ReduceMax", types=INTEGERS)
@_extreme("ReduceMin", types=INTEGERS)
@_extreme("ReduceMax", types=FLOATS, lifts="finite_only")
@_extreme("ReduceMin", types=FLOATS, lifts="finite_only")
def extreme_by_position(
    x: Expr, listed: Expr | None = None, *, op_type: str, **attributes: Any
) -> Expr:
    """The greatest or the least element is the one that ArgMax or ArgMin points to."""
    axes, is_max = reduced_axes(x, listed, attributes) or [], op_type == "ReduceMax"
    least, greatest = extremes(x.dtype)
    for axis in axes:
        if (x.dims or [])[axis] is None:  # It may be empty.
            pads = x.vector(*(int(number == axis) for number in range(2 * x.rank)))
            x = op.Pad(x, pads, x.constant(least if is_max else greatest))
        x = op.GatherElements(x, (op.ArgMax if is_max else op.ArgMin)(x, axis=axis), axis=axis)
    return without_axes(x, axes, attributes)


@decomposition("ArgMax", uses="ArgMax Gather Range Shape Sub", lifts="select_last_index")
@decomposition("ArgMin", uses="ArgMin Gather Range Shape Sub", lifts="select_last_index")
def last_extreme(
    x: Expr, *, op_type: str, axis: int, keepdims: int, select_last_index: int
) -> Expr:
    """The last of equal extremes is the first of the reversed axis."""
    if not select_last_index:
        return op[op_type](x, axis=axis, keepdims=keepdims)
    return x.size(axis) - 1 - op[op_type](flipped(x, axis), axis=axis, keepdims=keepdims)


def _has_one_element(x: Expr, axis: Expr) -> bool:
    return x.dims is not None and axis.elements is not None and x.dims[axis.elements.item()] == 1


@decomposition("CumSum", uses="Expand Shape", lifts="unit-axis", when=_has_one_element)
def single_cum_sum(x: Expr, axis: Expr, *, exclusive: int, reverse: int) -> Expr:
    """The running sum of one element is that element."""
    return op.Expand(x.constant(0), op.Shape(x)) if exclusive else x


def _has_dynamic_axis(x: Expr, axis: Expr) -> bool:
    return x.rank > 0 and axis.elements is not None and (x.dims or [])[axis.elements.item()] is None


@decomposition(
    "CumSum", uses="CumSum Pad Slice", lifts="unit-axis", guards=True, when=_has_dynamic_axis
)
def padded_cum_sum(x: Expr, axis: Expr, **attributes: Any) -> Expr:
    """A zero at the end of the axis changes no sum, in either direction."""
    assert axis.elements is not None
    chosen = axis.elements.item() % x.rank
    return op.CumSum(padded_at_end(x, chosen, 1), axis, **attributes).slice(chosen, 0, -1)


def lp_terms(x: Expr, p: int) -> Expr:
    if p == 1:
        return abs(x)
    return x * x if p == 2 else op.Pow(abs(x), p)


def lp_root(total: Expr, p: int) -> Expr:
    if p == 1:
        return total
    return op.Sqrt(total) if p == 2 else op.Pow(total, 1 / p)
