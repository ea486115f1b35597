"""Moving the elements of tensors whose shapes may be dynamic.

IREE has no `dynamic_reshape` and no `dynamic_pad`, so those are written in ops that it has.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.dtypes import FLOATS, INT64
from lowering.core import sizes
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor, concat
from lowering.mlir.bindings import Value
from lowering.mlir.module import integer_array
from lowering.stablehlo.dimensions import is_static
from lowering.stablehlo.emitter import emitter_of


def broadcast(x: Tensor, shape: Shape, axes: Sequence[int]) -> Value:
    """`axes` has the place in the result of each axis of `x`."""
    emitter, places = emitter_of(x), integer_array(axes)
    if is_static((*x.shape, *shape)):
        return emitter.hlo("broadcast_in_dim", x.dtype, shape, x, broadcast_dimensions=places)
    pairs = [(own, shape[axis]) for own, axis in zip(x.shape, axes, strict=True)]
    grown = [i for i, (own, wanted) in enumerate(pairs) if own == 1 != wanted]
    kept = [i for i, (own, wanted) in enumerate(pairs) if own == wanted or _is_not_one(own)]
    return emitter.hlo(
        "dynamic_broadcast_in_dim",
        x.dtype,
        shape,
        x,
        emitter.listed(x.builder, shape),
        broadcast_dimensions=places,
        known_expanding_dimensions=integer_array(grown),
        known_nonexpanding_dimensions=integer_array(kept),
    )


def _is_not_one(dim: Dim) -> bool:
    return sizes.equal(dim, 1) == 0


def reshape(x: Tensor, shape: Shape) -> Value:
    emitter = emitter_of(x)
    if is_static((*x.shape, *shape)):
        return emitter.hlo("reshape", x.dtype, shape, x)
    if 0 in x.shape:
        return emitter.value(x.lift(0).broadcast(shape))
    if [dim for dim in x.shape if dim != 1] != [dim for dim in shape if dim != 1]:
        return emitter.value(_gathered(x, shape))
    if (core := _without_units(x)).shape == shape:
        return emitter.value(core)
    return broadcast(core, shape, [axis for axis, dim in enumerate(shape) if dim != 1])


def _without_units(x: Tensor) -> Tensor:
    """A reduction of one element, which both XLA and IREE turn into a reshape."""
    units = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    if not units:
        return x
    emitter, shape = emitter_of(x), [dim for dim in x.shape if dim != 1]
    name, nothing = ("add", -0.0) if x.dtype in FLOATS else ("or", 0)
    op = emitter.with_body(
        "reduce",
        [emitter.tensor_type(x.dtype, shape)],
        [x, x.lift(nothing)],
        [x.dtype, x.dtype],
        lambda a, b: Tensor(x.builder, x.dtype, (), emitter.hlo(name, x.dtype, (), a, b)),
        dimensions=integer_array(units),
    )
    return Tensor(x.builder, x.dtype, shape, op.result)


def _gathered(x: Tensor, shape: Shape) -> Tensor:
    """Reads each element at its place in the row-major order of the axes that change."""
    source = [dim for dim in x.shape if dim != 1] or [1]
    target = [dim for dim in shape if dim != 1] or [1]
    shortest = min(len(source), len(target))
    first = next((i for i in range(shortest - 1) if source[i] != target[i]), shortest - 1)
    most = shortest - 1 - first
    last = next((i for i in range(most) if source[~i] != target[~i]), most)
    old, new = source[first : len(source) - last], target[first : len(target) - last]
    after = first + len(old)
    spread = x.reshape([*source[:after], *[1] * len(new), *source[after:]])
    flat = x.builder.constant(0, INT64)
    for axis, size in enumerate(new, after):
        flat = flat * size + x.builder.arange(size).along(axis, spread.rank)
    places = {}
    for axis in range(after - 1, first, -1):
        size = sizes.maximum(source[axis], 1)
        places[axis], flat = flat.apply("rem", size), flat / size
    return spread.gather({first: flat, **places}).reshape(shape)


def sliced(x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> Value:
    emitter = emitter_of(x)
    if is_static(x.shape) and is_static(shape):
        return _static_slice(x, starts, steps, shape)
    spans = list(zip(starts, steps, shape, x.shape, strict=True))
    if all(map(emitter.dimensions.follows, starts)) and not emitter.dimensions.may_be_skipped():
        ends = [
            start + count if step == 1 else sizes.minimum(start + count * step, size)
            for start, step, count, size in spans
        ]
        bounds = (emitter.listed(x.builder, each) for each in (starts, ends, steps))
        return emitter.hlo("real_dynamic_slice", x.dtype, shape, x, *bounds)
    # Unlike a slice, a gather is valid in a region that is skipped because the axis is too short.
    for axis, (start, step, count, size) in enumerate(spans):
        if (start, step, count) != (0, 1, size):
            x = x.take(axis, x.builder.arange(count) * step + start)
    return emitter.value(x)


def _static_slice(
    x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Sequence[int]
) -> Value:
    emitter = emitter_of(x)
    spans = [(count - 1) * step + 1 for count, step in zip(shape, steps, strict=True)]
    firsts = starts if is_static(starts) else (0,) * x.rank
    if not is_static(starts):
        origin = [x.builder.constant(start, INT64) for start in starts]
        run = emitter.hlo(
            "dynamic_slice", x.dtype, spans, x, *origin, slice_sizes=integer_array(spans)
        )
        if spans == list(shape):
            return run
        x = Tensor(x.builder, x.dtype, spans, run)
    return emitter.hlo(
        "slice",
        x.dtype,
        shape,
        x,
        start_indices=integer_array(firsts),
        limit_indices=integer_array([a + b for a, b in zip(firsts, spans, strict=True)]),
        strides=integer_array(steps),
    )


def joined(parts: Sequence[Tensor], axis: int, shape: Shape) -> Value:
    """The parts' other sizes are required to be the result's, and here they get its type."""
    alike = (x.broadcast([*shape[:axis], x.shape[axis], *shape[axis + 1 :]]) for x in parts)
    emitter, dtype = emitter_of(parts[0]), parts[0].dtype
    return emitter.hlo("concatenate", dtype, shape, *alike, dimension=f"{axis} : i64")


def padded(x: Tensor, before: Shape, after: Shape, fill: Tensor, shape: Shape) -> Value:
    emitter = emitter_of(x)
    if is_static(before) and is_static(after):
        return emitter.hlo(
            "pad",
            x.dtype,
            shape,
            x,
            fill,
            edge_padding_low=integer_array(before),
            edge_padding_high=integer_array(after),
            interior_padding=integer_array([0] * x.rank),
        )
    for axis, counts in enumerate(zip(before, after, strict=True)):
        low, high = (fill.broadcast([*x.shape[:axis], n, *x.shape[axis + 1 :]]) for n in counts)
        x = concat([low, x, high], axis)
    return emitter.value(x)
