"""Axes and sizes: what the decompositions of several families do with them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.common.dtypes import INT64
from onnx_norm.rewriter.expr import Expr, Size, op

REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""


def reduced_axes(x: Expr, listed: Expr | None, attributes: dict[str, Any]) -> list[int] | None:
    """Returns a reduction's axes in order, if they are constant and the rank is known."""
    axes = attributes.get("axes", ()) if listed is None else listed.elements
    if listed is not None and listed.dims == [0]:
        axes = ()
    if x.rank < 0 or axes is None:
        return None
    if not np.size(axes):
        return [] if attributes.get("noop_with_empty_axes") else [*range(x.rank)]
    return sorted({int(axis) % x.rank for axis in np.ravel(axes)})


def has_known_axes(x: Expr, listed: Expr | None = None, **attributes: Any) -> bool:
    return reduced_axes(x, listed, attributes) is not None


def without_axes(y: Expr, axes: Sequence[int], attributes: dict[str, Any]) -> Expr:
    """Drops the reduced axes from a result that has kept them, unless `keepdims` is set."""
    return y if attributes.get("keepdims", 1) or not axes else op.Squeeze(y, axes=list(axes))


def along(x: Expr, axis: int, rank: int) -> Expr:
    """Shapes `x` to broadcast with its first axis at `axis` of a tensor of this rank."""
    missing = rank - axis % rank - x.rank
    return x.unsqueeze(*range(x.rank, x.rank + missing)) if missing > 0 else x


def flipped(x: Expr, axis: int) -> Expr:
    size = x.index(x.size(axis))
    return op.Gather(x, size - 1 - x.arange(size), axis=axis)


def larger(a: Size, b: int) -> Size:
    return max(a, b) if isinstance(a, int) else op.Max(a, b)


def size_product(sizes: Sequence[Size]) -> Size:
    return functools.reduce(operator.mul, sizes) if sizes else 1


def as_matrix(x: Expr, axis: int) -> Expr:
    """Flattens the axes before `axis` into rows, and the others into columns."""
    sizes = [x.size(number) for number in range(x.rank)]
    return x.reshape_to(size_product(sizes[:axis]), size_product(sizes[axis:]))


def stretched(x: Expr, sizes: Sequence[Size]) -> Expr:
    """Broadcasts `x` against these sizes, with no node if all are 1."""
    return op.Expand(x, x.vector(*sizes)) if any(size != 1 for size in sizes) else x


def from_front(index: Expr, size: Size) -> Expr:
    """Counts a negative index, which is from the end of an axis of this size, from its front."""
    return op.Where(index < 0, index + size, index)


def moved(x: Expr, source: int, goal: int) -> Expr:
    """Moves one axis, with no node if it is in its place."""
    order = [*range(x.rank)]
    order.insert(goal % x.rank, order.pop(source))
    return x if order == sorted(order) else x.transpose(*order)


def size_given_by(number: Expr) -> Size:
    """Returns an operand of one integer as a size."""
    if (known := number.elements) is not None:
        return int(known.item())
    return (number.reshape() if number.rank else number).cast(INT64)


def sizes_around(x: Expr, axis: Expr) -> Sequence[Size]:
    """Returns how many elements lie before an axis, along it, and after it."""
    if (known := axis.elements) is not None:
        sizes, place = x.leading_sizes(x.rank), known.item() % x.rank
        return [size_product(sizes[:place]), sizes[place], size_product(sizes[place + 1 :])]
    # The axis is only compared, so a consumer with narrow integers needs no range for it.
    chosen = x.index(size_given_by(axis))
    places = (chosen < 0).where(*(x.constant(range(n, n + x.rank), INT64) for n in (-x.rank, 0)))
    shape, masks = op.Shape(x), (places < chosen, places.eq(chosen), places > chosen)
    factors = (mask.where(shape, 1) for mask in masks)
    return [x.index(size_product([each.at(0, i) for i in range(x.rank)])) for each in factors]


def padded_at_end(x: Expr, axis: int, count: Size) -> Expr:
    """Appends zeros to one axis."""
    after = (count if each == axis % x.rank else 0 for each in range(x.rank))
    return op.Pad(x, x.vector(*[0] * x.rank, *after))
