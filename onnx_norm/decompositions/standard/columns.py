"""Convolutions as matrix products with columns, which hold each window's elements, and Col2Im."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from lowering.common.dtypes import FLOATS, INT32, INTEGERS
from lowering.common.formulas import windows
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard import _taps as taps
from onnx_norm.decompositions.standard._axes import along, larger, size_product
from onnx_norm.decompositions.standard._windows import Sliding, listed_size, slidings, spatial_sizes
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, Size, op

_USES = f"{taps.TAP_USES} Div MatMul"
_OVERLAP_USES = f"{_USES} And Equal ReduceSum"


def _are_images(x: Expr, w: Expr) -> bool:
    kernel = math.prod(size or 1 for size in (w.dims or [])[2:])
    return x.rank == w.rank > 2 and taps.is_indexable(x, kernel)


_convolution = functools.partial(
    decomposition, since=12, types=FLOATS, grade=Grade.ROUNDING, widen=True, when=_are_images
)


def _kernel(w: Expr, attributes: dict[str, Any]) -> list[Size]:
    return list(attributes.get("kernel_shape") or spatial_sizes(w))


def _with_bias(y: Expr, bias: Expr | None, rank: int) -> Expr:
    return y if bias is None else y + along(bias, 1, rank)


@_convolution("Conv", uses=_USES)
def conv_by_columns(x: Expr, w: Expr, bias: Expr | None = None, **attributes: Any) -> Expr:
    """Gathers the columns, in about 30 nodes. They take the input's memory times the kernel's."""
    ways = slidings(spatial_sizes(x), _kernel(w, attributes), attributes)
    pads = x.vector(0, 0, *(way.before for way in ways), 0, 0, *(way.after for way in ways))
    sizes = [way.before + way.size + way.after for way in ways]
    flat = x.constant(0, INT32)
    for axis, size in enumerate(sizes):
        flat = flat * taps.int32(x, size) + _places(x, ways, axis)
    planes = op.Pad(x, pads).reshape_to(x.size(0), x.size(1), size_product(sizes))
    columns = op.Gather(planes, flat.reshape(-1), axis=2)
    return _with_bias(_filtered(columns, w, ways, attributes.get("group", 1)), bias, x.rank)


@decomposition("ConvInteger", since=12, uses=_USES, when=_are_images)
def conv_integer_by_columns(
    x: Expr, w: Expr, x_zero: Expr | None = None, w_zero: Expr | None = None, **attributes: Any
) -> Expr:
    """As `conv_by_columns`, in int32."""
    data, weights = (
        codes.cast(INT32) - along(zero.cast(INT32), 0, x.rank) if zero is not None else codes
        for codes, zero in ((x, x_zero), (w, w_zero))
    )
    return conv_by_columns(data.cast(INT32), weights.cast(INT32), **attributes)


def _places(x: Expr, ways: Sequence[Sliding], axis: int) -> Expr:
    """Returns where the windows read in the padded input, laid out as [*kernel, *windows]."""
    way, rank = ways[axis], len(ways)
    tap = along(taps.positions(x, way.taps) * way.dilation, axis, 2 * rank)
    return tap + along(taps.positions(x, way.windows()) * way.stride, rank + axis, 2 * rank)


def _filtered(columns: Expr, w: Expr, ways: Sequence[Sliding], group: int) -> Expr:
    """Multiplies columns whose elements are in the order of [N, C, *kernel, *windows]."""
    batch, filters, counts = columns.size(0), w.size(0), [way.windows() for way in ways]
    depth = size_product([w.size(1), *(way.taps for way in ways)])
    columns = columns.reshape_to(batch, group, depth, size_product(counts))
    y = w.reshape_to(1, group, filters // group, depth) @ columns
    return y.reshape_to(batch, filters, *counts)


@_convolution("DeformConv", uses=f"{_USES} Expand")
def deform_conv(
    x: Expr,
    w: Expr,
    offset: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    *,
    group: int,
    offset_group: int,
    **attributes: Any,
) -> Expr:
    """Interpolates the columns, in about 100 nodes. It takes memory for three copies of them."""
    ways = slidings(spatial_sizes(x), _kernel(w, attributes), attributes)
    kernel = size_product([way.taps for way in ways])
    count = size_product([way.windows() for way in ways])
    # Each group of offsets is an image of its own. Places are laid out as [image, tap, window].
    batch, depth = x.size(0) * offset_group, x.size(1) // offset_group
    images = x.reshape_to(batch, depth, *spatial_sizes(x))
    offset, near = offset.reshape_to(batch, kernel, len(ways), count), []
    whole = x.vector(*(way.taps for way in ways), *(way.windows() for way in ways))
    for axis, way in enumerate(ways):
        place = op.Expand(_places(x, ways, axis) - taps.int32(x, way.before), whole)
        near.append(
            taps.linear_taps(place.reshape_to(kernel, count).cast(x.dtype) + offset.at(2, axis))
        )
    columns = taps.channels_first(
        taps.Pixels(images).interpolated(taps.each_image(images, 3), near)
    )
    if mask is not None:
        columns = columns * mask.reshape_to(batch, 1, kernel, count)
    columns = columns.reshape_to(x.size(0), x.size(1), kernel, count)
    return _with_bias(_filtered(columns, w, ways, group), bias, x.rank)


@_convolution("ConvTranspose", uses=_OVERLAP_USES)
def conv_transpose_by_columns(
    x: Expr, w: Expr, bias: Expr | None = None, *, group: int, **attributes: Any
) -> Expr:
    """A matrix product gives the block that each pixel adds to the result, in about 50 nodes.

    The blocks are held twice. They have the input's pixels times the result's channels and the
    kernel's size.
    """
    sizes, kernel, mode = spatial_sizes(x), _kernel(w, attributes), attributes.get("auto_pad", "")
    stated, extra = attributes.get("output_shape"), attributes.get("output_padding")
    ways = []
    for axis, way in enumerate(slidings(sizes, kernel, attributes | {"auto_pad": ""})):
        full = windows.span(way.size, way.stride, way.reach) + (extra[axis] if extra else 0)
        before, size = way.before, full - way.before - way.after
        if stated or mode.startswith("SAME"):
            # As in ONNX Runtime and ONNX's inference, SAME never adds to the full result.
            cut = larger(full - (stated[axis - len(sizes)] if stated else way.size * way.stride), 0)
            before, _ = windows.split_padding(cut, mode)
            size = stated[axis - len(sizes)] if stated else full - cut
        ways.append(way._replace(size=size, before=before))
    depth, count, block = w.size(0) // group, size_product(sizes), size_product(kernel)
    rows = w.reshape_to(1, group, depth, w.size(1) * block).transpose(0, 1, 3, 2)
    blocks = rows @ x.reshape_to(x.size(0), group, depth, count)
    blocks = blocks.reshape_to(x.size(0), w.size(1) * group, block * count)
    return _with_bias(_overlapped(blocks, ways, sizes), bias, x.rank)


def _block_rank(image_shape: Expr) -> int:
    return (image_shape.dims or [0])[0] or 0


def _are_columns(columns: Expr, image_shape: Expr) -> bool:
    return columns.rank == 3 and _block_rank(image_shape) > 0 and taps.is_indexable(columns)


@decomposition(
    "Col2Im",
    types=[*INTEGERS, *FLOATS],
    uses=_OVERLAP_USES.replace(" MatMul", ""),
    grade=Grade.ROUNDING,
    widen=True,
    when=_are_columns,
)
def col2im(columns: Expr, image_shape: Expr, block_shape: Expr, **attributes: Any) -> Expr:
    """Gathers what lands on each pixel and adds it, in 20 nodes an axis and twice the memory."""
    axes = range(_block_rank(image_shape))
    image, block = ([listed_size(each, n) for n in axes] for each in (image_shape, block_shape))
    ways, elements = slidings(image, block, attributes), size_product(block)
    blocks = columns.reshape_to(
        columns.size(0), columns.size(1) // elements, elements * columns.size(2)
    )
    return _overlapped(blocks, ways, [way.windows() for way in ways])


def _overlapped(blocks: Expr, ways: Sequence[Sliding], counts: Sequence[Size]) -> Expr:
    """Adds up blocks into the images that `ways` slide over.

    The last axis of `blocks` is [*kernel, *counts], flattened.
    """
    rank, tried, masks = len(ways), [], []
    flat_tap = flat_block = blocks.constant(0, INT32)
    for axis, way in enumerate(ways):
        place = taps.positions(blocks, way.size) + taps.int32(blocks, way.before)
        place = along(place, rank + axis, 2 * rank)
        # Without dilation, only every stride-th element of the kernel can land on a pixel.
        step = way.stride if way.dilation == 1 else 1
        tried.append((way.taps + (step - 1)) // step)
        tap = along(taps.positions(blocks, tried[-1]) * step, axis, 2 * rank)
        tap = tap + (place - place // step * step) if step > 1 else tap
        origin = place - tap * way.dilation
        block = origin // way.stride
        kernel, count = taps.int32(blocks, way.taps), taps.int32(blocks, counts[axis])
        lands = (origin > -1) & (block * way.stride).eq(origin)
        masks.append(lands & (block < count) & (tap < kernel))
        flat_tap, flat_block = flat_tap * kernel + tap, flat_block * count + block
    flat = flat_tap * taps.int32(blocks, size_product(counts)) + flat_block
    # What does not land reads a zero at the end.
    flat = functools.reduce(op.And, masks).where(flat, taps.int32(blocks, blocks.size(2)))
    flat = flat.reshape_to(size_product(tried), *(way.size for way in ways))
    terms = op.Gather(op.Pad(blocks, pads=[0, 0, 0, 0, 0, 1]), flat, axis=2)
    return op.ReduceSum(terms, axes=[2], keepdims=0)
