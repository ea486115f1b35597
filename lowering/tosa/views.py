"""How a `Tensor` exists in TOSA: as an array that is known now, or as a view of an MLIR value.

Reshapes, transposes and broadcasts only change a view's strides, and most ops work in whatever
order their operand is stored. So what a convolution leaves as NHWC stays so until the next one.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import Array
from lowering.common.intervals import Interval
from lowering.core.orders import inverse
from lowering.core.static import StaticShapes
from lowering.core.tensor import Tensor
from lowering.mlir.bindings import Value
from lowering.mlir.module import integer_array
from lowering.tosa.emitter import MAX_RANK, Emitter

Static: TypeAlias = tuple[int, ...]
SHAPES = StaticShapes("TOSA")
static = SHAPES.numbers


@dataclass(frozen=True, eq=False)
class View:
    """All of `source`, whatever its own shape. A stride of 0 repeats.

    `bounds` are an integer's true ones. If they exceed int32, `source` has only the low 32 bits.
    """

    source: Value
    strides: Static
    bounds: Interval | None = None


Held: TypeAlias = View | Array


def emitter_of(x: Tensor) -> Emitter:
    builder: Any = x.builder
    emitter: Emitter = builder.emitter
    return emitter


def held(x: Tensor) -> Held:
    if x.known is None:
        handle: Held = x.handle
        return handle
    return x.known if x.constant is not None else held(emitter_of(x).items.evaluated(x))


def array_of(x: Tensor) -> Array | None:
    """The elements, if they are known now, however many they are."""
    return x.constant if x.known is not None else None if isinstance(x.handle, View) else x.handle


def constant(like: Tensor, array: Array) -> Tensor:
    return Tensor(like.builder, DataType.from_numpy(array.dtype), array.shape, array)


def result(
    like: Tensor, source: Value, dtype: DataType, shape: Static, bounds: Interval | None = None
) -> Tensor:
    """What an op gives."""
    return Tensor(like.builder, dtype, shape, View(source, contiguous(shape), bounds))


def can_fold(like: Tensor, elements: int) -> bool:
    """Whether this many more may be computed ahead of time. If so, they count as done."""
    return emitter_of(like).budget.try_fold(elements)


def at_run_time(x: Tensor) -> Tensor:
    """A constant as an op's result, so that nothing more is folded from it."""
    if array_of(x) is None:
        return x
    distinct = compact(x)
    strides = contiguous(static(distinct.shape))
    return Tensor(x.builder, x.dtype, x.shape, View(dense(distinct), strides, joint_bounds(x)))


def bounds_of(x: Tensor) -> Interval:
    """For an integer or a bool."""
    view = held(x)
    if isinstance(view, View):
        return view.bounds or Interval.of_type(x.dtype)
    distinct = without_repeats(view)
    return Interval(int(distinct.min()), int(distinct.max())) if view.size else Interval(0, 0)


def joint_bounds(*tensors: Tensor) -> Interval | None:
    """For a result whose elements are taken from these."""
    if not tensors[0].dtype.is_integer() or tensors[0].dtype.bitwidth < 8:
        return None
    return Interval.around(end for x in tensors for end in bounds_of(x))


def relabelled(x: Tensor, dtype: DataType, bounds: Interval | None = None) -> Tensor:
    """The same stored bits, as another type or with other bounds."""
    view = held(x)
    if isinstance(view, View):
        return Tensor(x.builder, dtype, x.shape, dataclasses.replace(view, bounds=bounds))
    return constant(x, np.broadcast_to(without_repeats(view).astype(dtype.numpy()), view.shape))


# Strides


def contiguous(shape: Static) -> Static:
    return tuple(math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape))


def restrided(shape: Static, strides: Static, new_shape: Static) -> Static | None:
    """The strides after a reshape, unless that takes a copy."""
    runs, found = _runs(shape, strides), []
    for size in reversed(new_shape):
        left, stride = runs.pop() if size > 1 else (1, 0)
        if left % size:
            return None
        found.append(stride)
        if left > size:
            runs.append((left // size, stride * size))
    return tuple(reversed(found))


def _runs(shape: Static, strides: Static) -> list[tuple[int, int]]:
    """Sizes and strides, with neighbouring axes merged wherever they are stored as one."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = runs[-1][0] * size, stride
        elif size > 1:
            runs.append((size, stride))
    return runs


def _order(strides: Static) -> list[int]:
    """The axes, outermost first. One that takes no room stays in its place."""
    stored = iter(sorted((a for a, s in enumerate(strides) if s), key=lambda a: -strides[a]))
    return [next(stored) if stride else axis for axis, stride in enumerate(strides)]


def stored_order(*tensors: Tensor) -> list[int]:
    """The order of the largest view. All have one rank."""
    views = [x for x in tensors if isinstance(x.handle, View)]
    if not views:
        return list(range(tensors[0].rank))
    return _order(max(views, key=lambda x: math.prod(static(compact(x).shape))).handle.strides)


def without_repeats(array: Array) -> Array:
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def compact(x: Tensor) -> Tensor:
    """With size 1 along each axis that only repeats."""
    view = held(x)
    if not isinstance(view, View):
        return constant(x, without_repeats(view))
    shape = [size if stride else 1 for size, stride in zip(x.shape, view.strides, strict=True)]
    return Tensor(x.builder, x.dtype, shape, view)


# MLIR values


def value(x: Tensor, shape: Static | None = None) -> Value:
    """The elements in row-major order, in the tensor's own shape or in this one."""
    shape = static(x.shape) if shape is None else shape
    view = held(x)
    if not isinstance(view, View) and without_repeats(view).size == view.size:
        return emitter_of(x).literal(view.reshape(shape), x.dtype)
    return emitter_of(x).reshape(dense(x), x.dtype, shape)


def dense(x: Tensor) -> Value:
    """The elements in row-major order, in any shape."""
    emitter, view, shape = emitter_of(x), held(x), static(x.shape)
    if not isinstance(view, View):
        distinct = without_repeats(view)
        fitted = distinct if x.rank <= MAX_RANK else distinct.reshape(-1)
        view = View(emitter.literal(fitted, x.dtype), contiguous(distinct.shape))
    source, strides = view.source, view.strides
    if strides == contiguous(shape):
        return source
    if x.rank > MAX_RANK:
        shape, strides = zip(*_runs(shape, strides), strict=True)
    if len(shape) > MAX_RANK:
        return _axis_by_axis(emitter, source, x.dtype, shape, strides)
    order = _order(strides)
    extents = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
    if order != sorted(order):
        source = emitter.reshape(source, x.dtype, [extents[axis] for axis in order])
        perms = integer_array(inverse(order), 32)
        source = emitter.tosa("transpose", x.dtype, extents, source, perms=perms)
    if extents != list(shape):
        multiples = emitter.shape([size // n for size, n in zip(shape, extents, strict=True)])
        source = emitter.reshape(source, x.dtype, extents)
        source = emitter.tosa("tile", x.dtype, shape, source, multiples)
    return source


def _axis_by_axis(
    emitter: Emitter, source: Value, dtype: DataType, shape: Static, strides: Static
) -> Value:
    """The same in steps of low rank: each brings the next axis to its place, or makes it."""
    left = [axis for axis in _order(strides) if strides[axis]]
    for axis, size in enumerate(shape):
        done = math.prod(shape[:axis])
        if not strides[axis]:
            rest = math.prod(shape[each] for each in left)
            operands = emitter.reshape(source, dtype, (done, 1, rest)), emitter.shape((1, size, 1))
            source = emitter.tosa("tile", dtype, (done, size, rest), *operands)
            continue
        left.pop(at := left.index(axis))
        passed, rest = (math.prod(shape[each] for each in part) for part in (left[:at], left[at:]))
        if at:
            source = emitter.reshape(source, dtype, (done, passed, size, rest))
            perms = integer_array([0, 2, 1, 3], 32)
            source = emitter.tosa(
                "transpose", dtype, (done, size, passed, rest), source, perms=perms
            )
    return source


def around(shape: Static, axis: int) -> tuple[Static, int]:
    """A shape of a rank that TOSA takes, for an op along one axis, and that axis in it."""
    if len(shape) <= MAX_RANK:
        return shape, axis
    return (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])), 1
