"""Slices, concatenation and padding, in the order in which the operand is stored."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lowering.common.dtypes import BOOL, INT32
from lowering.core.orders import inverse
from lowering.core.tensor import Tensor, concat
from lowering.tosa import views
from lowering.tosa.emitter import MAX_OPERANDS, MAX_RANK
from lowering.tosa.views import Static, array_of, joint_bounds


def _with(shape: Static, axis: int, size: int) -> Static:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _stored(x: Tensor, axis: int) -> tuple[Tensor, int, list[int]]:
    """The tensor as it is stored, the axis in that, and the transpose that leads back."""
    order = views.stored_order(x)
    return x.transpose(order), order.index(axis), inverse(order)


def slice_along(x: Tensor, axis: int, start: int, count: int) -> Tensor:
    y, axis, back = _stored(x, axis)
    emitter, shape = views.emitter_of(x), views.static(y.shape)
    fitted, at = views.around(shape, axis)
    starts, sizes = _with((0,) * len(fitted), at, start), _with(fitted, at, count)
    operands = views.value(y, fitted), emitter.shape(starts), emitter.shape(sizes)
    source = emitter.tosa("slice", x.dtype, sizes, *operands)
    y = views.result(x, source, x.dtype, _with(shape, axis, count), joint_bounds(x))
    return y.transpose(back)


def reverse(x: Tensor, axis: int) -> Tensor:
    y, axis, back = _stored(x, axis)
    shape = views.static(y.shape)
    fitted, at = views.around(shape, axis)
    source = views.emitter_of(x).tosa(
        "reverse", x.dtype, fitted, views.value(y, fitted), axis=f"{at} : i32"
    )
    return views.result(x, source, x.dtype, shape, joint_bounds(x)).transpose(back)


def repeat_each(x: Tensor, axis: int, count: int) -> Tensor:
    y, axis, back = _stored(x, axis)
    shape = views.static(y.shape)
    outer, inner = math.prod(shape[: axis + 1]), math.prod(shape[axis + 1 :])
    repeated = y.reshape([outer, 1, inner]).broadcast([outer, count, inner])
    return repeated.reshape(_with(shape, axis, shape[axis] * count)).transpose(back)


def every_nth(x: Tensor, axis: int, start: int, count: int, step: int) -> Tensor:
    """As the first of each group of `step`, which takes no GATHER."""
    span = min(count * step, views.static(x.shape)[axis] - start)
    y, axis, back = _stored(x.slice(axis, start, span), axis)
    shape, none = views.static(y.shape), (0,) * x.rank
    y = y.pad(none, _with(none, axis, count * step - span))
    groups = y.reshape([math.prod(shape[:axis]) * count, step, math.prod(shape[axis + 1 :])])
    return groups.slice(1, 0, 1).reshape(_with(shape, axis, count)).transpose(back)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    arrays = [array for part in parts if (array := array_of(part)) is not None]
    if len(arrays) == len(parts) and views.can_fold(first, sum(array.size for array in arrays)):
        return views.constant(first, np.concatenate(arrays, axis))
    if len(parts) > MAX_OPERANDS:
        starts = range(0, len(parts), MAX_OPERANDS)
        return concat([concat(parts[i : i + MAX_OPERANDS], axis) for i in starts], axis)
    if first.dtype.is_integer() and first.dtype.bitwidth == 16:  # That takes an extension.
        return concat([part.cast(INT32) for part in parts], axis).cast(first.dtype)
    order = views.stored_order(*parts)
    stored, axis = [part.transpose(order) for part in parts], order.index(axis)
    shapes = [views.static(part.shape) for part in stored]
    shape = _with(shapes[0], axis, sum(each[axis] for each in shapes))
    fitted, at = views.around(shape, axis)
    values = map(views.value, stored, (views.around(each, axis)[0] for each in shapes))
    source = views.emitter_of(first).tosa(
        "concat", first.dtype, fitted, *values, axis=f"{at} : i32"
    )
    y = views.result(first, source, first.dtype, shape, joint_bounds(*parts))
    return y.transpose(inverse(order))


def pad(x: Tensor, before: Static, after: Static, fill: Tensor) -> Tensor:
    shape = tuple(map(sum, zip(before, views.static(x.shape), after, strict=True)))
    array, element = array_of(x), array_of(fill)
    if 0 in x.shape:
        return fill.broadcast(shape)
    size = math.prod(shape)
    is_slight = size <= max(2 * math.prod(views.static(x.shape)), 256)
    if array is not None and element is not None and is_slight and views.can_fold(x, size):
        padded = np.full(shape, element, array.dtype)
        padded[tuple(slice(a, a + n) for a, n in zip(before, array.shape, strict=True))] = array
        return views.constant(x, padded)
    # PAD's fill must be a constant op, which a bool's is not.
    if element is None or x.dtype == BOOL or x.rank > MAX_RANK:
        for axis, sides in enumerate(zip(before, after, strict=True)):
            low, high = (fill.broadcast(_with(views.static(x.shape), axis, n)) for n in sides)
            x = concat([low, x, high], axis)
        return x
    emitter, order = views.emitter_of(x), views.stored_order(x)
    amounts = emitter.shape([side[axis] for axis in order for side in (before, after)])
    stored = tuple(shape[axis] for axis in order)
    operands = views.value(x.transpose(order)), amounts, views.value(fill, (1,))
    source = emitter.tosa("pad", x.dtype, stored, *operands)
    y = views.result(x, source, x.dtype, stored, joint_bounds(x, fill))
    return y.transpose(inverse(order))
