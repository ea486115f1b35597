"""Operators that read and write at places given by tensors."""

from __future__ import annotations

from onnx_ir import DataType

from lowering.common.dtypes import BOOL, DOUBLE, FLOATS, INT64, UNSIGNED
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.registry import rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor, stack
from lowering.ops.arithmetic import mod
from lowering.ops.reductions import cumulative

_BOOL_COMBINERS = {"add": "or", "mul": "and"}


def checked_index(index: Tensor, size: Dim) -> Tensor:
    """Counts an index from the front. One out of range stops the run, as in ONNX Runtime."""
    index = index.cast(INT64).checked(-size, size - 1, "an index is out of range")
    return (index < 0).where(index + size, index).within(0, size - 1)


def _coordinates(indices: Tensor, dims: tuple[Dim, ...]) -> list[Tensor]:
    """Returns the last axis of `indices`, as one tensor for each of the first of `dims`."""
    depth = indices.shape[-1]
    if not isinstance(depth, int) or depth > len(dims):
        raise Unsupported("the last dimension of the indices must be static and at most the rank")
    return [checked_index(indices.at(-1, axis), dims[axis]) for axis in range(depth)]


@rule("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    checked = checked_index(indices, x.shape[x.axis(axis)])
    if checked.rank == 0 and checked.known is not None:
        return x.at(axis, checked.item())
    return x.take(axis, checked)


def _element_places(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    axis = x.axis(axis)
    for other, (used, size) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if other != axis:
            x.builder.require(sizes.less(used, size + 1), "the indices are larger than the data")
    checked = checked_index(indices, x.shape[axis])
    return [checked if other == axis else indices.positions(other) for other in range(x.rank)]


@rule("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x.gather(dict(enumerate(_element_places(x, indices, axis))))


@rule("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = x.shape[:batch_dims]
    pairs = zip(batches, indices.shape, strict=False)
    agree = sizes.product(sizes.equal(*pair) for pair in pairs)
    # ONNX Runtime pairs other batches in flat order, which is a broadcast only from a single one.
    is_single = sizes.equal(sizes.product(batches), 1)
    x.builder.require(sizes.either(agree, is_single), "the batches differ in size")
    coordinates = _coordinates(indices, x.shape[batch_dims:])
    depth, listed = len(coordinates), indices.shape[batch_dims:-1]
    # The result has the indexed axes first, with size 1, then the axes that list the indices.
    after = batch_dims + depth
    spread = x.unsqueeze(range(after, after + len(listed)))
    indexed = range(batch_dims, after)
    places = [each.unsqueeze(indexed).along(0, spread.rank) for each in coordinates]
    return spread.gather(dict(zip(indexed, places, strict=True))).squeeze(indexed)


def _scattered(x: Tensor, places: list[Tensor], updates: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return _scattered_mean(x, places, updates)
    if reduction not in ("none", "add", "mul", "max", "min"):
        raise Unsupported(f"'{reduction}' is not a reduction that ONNX defines")
    return x.scatter(
        places, updates, _BOOL_COMBINERS.get(reduction, reduction) if x.dtype == BOOL else reduction
    )


def _scattered_mean(x: Tensor, places: list[Tensor], updates: Tensor) -> Tensor:
    """Each term is divided first, so that the sum cannot overflow. Integers round down."""
    if x.dtype == BOOL:
        raise Unsupported("bools have no mean")
    one = x.builder.constant(1, INT64)
    counts = one.broadcast(x.shape).scatter(places, one.broadcast(updates.shape), "add")
    wide = DOUBLE if x.dtype in FLOATS else DataType.UINT64 if x.dtype in UNSIGNED else INT64
    # Each update's count: that of the place where it goes.
    rank = max(x.rank, updates.rank)
    spread = {
        axis: place.broadcast(updates.shape).along(0, rank) for axis, place in enumerate(places)
    }
    shares = counts.along(0, rank).gather(spread).reshape(updates.shape).cast(wide)
    counts, data, terms = counts.cast(wide), x.cast(wide), updates.cast(wide)
    if x.dtype in FLOATS:
        return (data / counts).scatter(places, terms / shares, "add").cast(x.dtype)
    quotients = (data / counts).scatter(places, terms / shares, "add")
    rests = data.apply("rem", counts).scatter(places, terms.apply("rem", shares), "add")
    return (quotients + (rests - mod(rests, counts, fmod=0)) / counts).cast(x.dtype)


@rule("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    for own, wanted in zip(updates.shape, indices.shape, strict=True):
        x.builder.require(sizes.equal(own, wanted), "the updates and the indices differ in shape")
    return _scattered(x, _element_places(x, indices, axis), updates, reduction)


@rule("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    coordinates = _coordinates(indices, x.shape)
    updates = updates.reshape([*indices.shape[:-1], *x.shape[len(coordinates) :]])
    places = [each.along(0, updates.rank) for each in coordinates]
    places += [updates.positions(axis) for axis in range(indices.rank - 1, updates.rank)]
    return _scattered(x, places, updates, reduction)


def true_positions(mask: Tensor) -> Tensor:
    """Returns the positions at which a mask of rank 1 is true."""
    ones = mask.cast(INT64)
    count = sizes.clamp(ones.sum().item(), 0, mask.shape[0])
    # Every false element writes to one spare place at the end.
    places = mask.where(cumulative("add", ones, 0, exclusive=1), count)
    found = ones.lift(0).broadcast([count + 1]).scatter([places], mask.positions(0))
    return found.slice(0, 0, count)


@rule("NonZero")
def non_zero(x: Tensor) -> Tensor:
    flat = true_positions(x.cast(BOOL).reshape([x.size]))
    rows = []
    for dim in reversed(x.shape or (1,)):
        rows.append(flat.apply("rem", sizes.maximum(dim, 1)))
        flat = flat / sizes.maximum(dim, 1)
    return stack(rows[::-1], 0)


@rule("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    axis = cache.axis(axis)
    size, count = cache.shape[axis], update.shape[axis]
    cache.builder.require(sizes.less(count, size + 1), "the update is longer than the cache")
    if count == 0:
        return cache
    first = cache.builder.constant(0, INT64) if starts is None else starts.along(0, cache.rank)
    if mode == "circular":
        period = sizes.maximum(size, 1)
        offset = cache.positions(axis) - first.apply("rem", period) + size
        offset = offset.apply("rem", period)
    else:
        first = first.checked(0, size - count, "the update does not fit in the cache")
        offset = cache.positions(axis) - first
    is_new = (offset >= 0) & (offset < count)
    # One more row, so that there is something to read even if the update is empty.
    padded = update.pad([0] * cache.rank, [int(each == axis) for each in range(cache.rank)])
    return is_new.where(padded.gather({axis: is_new.where(offset, 0)}), cache)
