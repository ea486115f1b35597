"""Operators that rearrange elements by position."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.builder import Builder
from lowering.core.containers import Value
from lowering.core.registry import Site, Sizes, rule
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor, broadcast_dims, concat
from lowering.ops.axes import marks, spread, static, with_ones, without


def checked_shape(builder: Builder, dims: Sequence[Dim]) -> Shape:
    """Returns sizes that come from an operand, as dimensions."""
    for dim in dims:
        builder.require(sizes.less(-1, dim), "a dimension is negative")
    return tuple(sizes.maximum(dim, 0) for dim in dims)


@rule("Identity")
def identity(x: Value) -> Value:
    return x


@rule("Reshape", since=5)
def reshape(x: Tensor, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    dims = [dim if allowzero else _zero_copies(x, axis, dim) for axis, dim in enumerate(shape)]
    is_inferred = [sizes.equal(dim, -1) for dim in dims]
    if any(flag != 0 for flag in is_inferred):
        rest = sizes.product(sizes.select(f, 1, d) for f, d in zip(is_inferred, dims, strict=True))
        dims = [sizes.select(f, x.size // rest, d) for f, d in zip(is_inferred, dims, strict=True)]
    return x.reshape(checked_shape(x.builder, dims))


def _zero_copies(x: Tensor, axis: int, dim: Dim) -> Dim:
    """A 0 in Reshape's shape means the input's dimension."""
    if axis >= x.rank or dim == x.shape[axis]:
        return dim
    if isinstance(dim, int) or sizes.bounds(dim)[0] < 0:
        return sizes.select(sizes.equal(dim, 0), x.shape[axis], dim)
    # Another tensor's dimension. Keeping it as it is lets later shapes be proved equal.
    is_harmless = sizes.either(sizes.less(0, dim), sizes.equal(x.shape[axis], 0))
    x.builder.require(is_harmless, "an empty dimension in the shape would be read as 'keep'")
    return dim


@rule("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    return x.reshape([sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])])


@rule("Squeeze")
def squeeze(x: Tensor, axes: Sizes | None = None) -> Tensor:
    if axes and (known := static(axes)) is not None:
        return x.squeeze(known)
    if axes:
        return x.reshape(without(x.shape, marks(x.builder, axes, x.rank), len(axes)))
    for dim in x.shape:
        if not isinstance(dim, int):
            x.builder.require(1 - sizes.equal(dim, 1), "a dynamic dimension of 1 changes the rank")
    return x.reshape(dim for dim in x.shape if dim != 1)


@rule("Unsqueeze")
def unsqueeze(x: Tensor, axes: Sizes) -> Tensor:
    if (known := static(axes)) is not None:
        return x.unsqueeze(known)
    return x.reshape(with_ones(x.shape, marks(x.builder, axes, x.rank + len(axes))))


@rule("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transpose(reversed(range(x.rank)) if perm is None else perm)


@rule("Expand")
def expand(x: Tensor, shape: Sizes) -> Tensor:
    return x.broadcast(broadcast_dims(x.builder, [x.shape, checked_shape(x.builder, shape)]))


@rule("Tile", since=6)
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    pairs = list(zip(checked_shape(x.builder, repeats), x.shape, strict=True))
    repeated = x.unsqueeze(range(0, 2 * x.rank, 2)).broadcast(dim for pair in pairs for dim in pair)
    return repeated.reshape(count * dim for count, dim in pairs)


@rule("Concat", since=4)
def concatenate(*parts: Tensor, axis: int) -> Tensor:
    return concat(parts, axis)


@rule("Split", since=2)
def split(
    x: Tensor,
    split: Tensor | Sequence[Dim] | None = None,
    *,
    axis: int,
    site: Site,
    num_outputs: int | None = None,
) -> list[Tensor]:
    size = x.shape[x.axis(axis)]
    if isinstance(split, Tensor):
        split = _listed_or_equal(split, size, site.results)
    if (len(split) if split else num_outputs or site.results) != site.results:
        raise Unsupported("there is not one part for each result")
    if not split:
        each = sizes.ceil_divide(size, site.results) if num_outputs else size // site.results
        split = [each] * (site.results - 1)
        split.append(size - sizes.total(split) if num_outputs else each)
    return parts_of(x, axis, split)


def _listed_or_equal(split: Tensor, size: Dim, count: int) -> list[Dim]:
    """Returns the parts' sizes. A list that turns out to be empty means equal ones."""
    if isinstance(split.size, int):
        return split.sizes()
    is_valid = sizes.either(sizes.equal(split.size, 0), sizes.equal(split.size, count))
    split.builder.require(is_valid, f"a list does not have the length {count}")
    equal = split.builder.constant([size // count] * count, split.dtype)
    return concat([split.reshape([split.size]), equal], 0).slice(0, 0, count).sizes()


def parts_of(x: Tensor, axis: int, split: Sequence[Dim]) -> list[Tensor]:
    size, counts = x.shape[x.axis(axis)], checked_shape(x.builder, split)
    x.builder.require(sizes.equal(sizes.total(counts), size), "the parts do not add up to the axis")
    return [x.slice(axis, sizes.total(counts[:i]), count) for i, count in enumerate(counts)]


@rule("Slice")
def slice_of(
    x: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> Tensor:
    axes, steps = range(len(starts)) if axes is None else axes, steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise Unsupported("starts, ends, axes and steps differ in length")
    bounds = [
        spread(x.builder, axes, given, [default] * x.rank)
        for given, default in ((starts, 0), (ends, sizes.INT64_MAX), (steps, 1))
    ]
    for axis, (start, end, step) in enumerate(zip(*bounds, strict=True)):
        x.builder.require(1 - sizes.equal(step, 0), "a step is zero")
        step = sizes.maximum(step, -(2**62))  # The least int64 cannot be negated.
        x = x.slice(axis, *slice_range(x.shape[axis], start, end, step), step)
    return x


def slice_range(size: Dim, start: Dim, end: Dim, step: Dim) -> tuple[Dim, Dim]:
    """Returns the first index and the number of elements, for bounds as Slice takes them."""
    backwards = sizes.less(step, 0)
    start, end = (sizes.select(sizes.less(i, 0), i + size, i) for i in (start, end))
    start = sizes.clamp(start, 0, size - backwards)
    end = sizes.clamp(end, -backwards, size - backwards)
    span = sizes.select(backwards, start - end, end - start)
    stride = sizes.maximum(sizes.select(backwards, -step, step), 1)
    span = span if isinstance(step, int) else sizes.clamp(span, 0, size)
    # Not the usual (span + stride - 1) // stride, which overflows for a huge step.
    return start, sizes.maximum((span - 1) // stride + 1, 0)


@rule("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    diagonal, offset = x.positions(-1) - x.positions(-2), 0 if k is None else k.reshape([])
    return (diagonal >= offset if upper else diagonal <= offset).where(x, 0)


@rule("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, [blocksize] * 2
    if mode == "DCR":
        blocks = x.reshape([batch, *block, depth, height, width]).transpose([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.reshape([batch, depth, *block, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return blocks.reshape([batch, depth, height * blocksize, width * blocksize])


@rule("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape([batch, channels, rows, blocksize, columns, blocksize])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.transpose(order).reshape([batch, channels * blocksize**2, rows, columns])
