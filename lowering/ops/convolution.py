"""Convolutions, in any rank: plain, transposed and deformable."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lowering.common.dtypes import BOOL
from lowering.common.errors import Unsupported
from lowering.common.formulas import windows
from lowering.core import sizes
from lowering.core.builder import Window
from lowering.core.registry import Sizes, rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Operand, Tensor
from lowering.ops.layout import checked_shape
from lowering.ops.taps import interpolate, linear_taps, padded


@dataclass(frozen=True)
class Sliding:
    """A kernel's way over an input, with the padding that it needs."""

    window: Window
    before: Sequence[Dim]
    after: Sequence[Dim]
    # How far past `after` the last window reaches in ceil mode.
    overhang: Sequence[Dim]

    def pad(self, x: Tensor, fill: Operand = 0) -> Tensor:
        after = [a + b for a, b in zip(self.after, self.overhang, strict=True)]
        return self.window.pad(x, (self.before, after), fill)


def geometry(
    x: Tensor,
    rank: int,
    auto_pad: str,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    """The pads, strides and dilations of a kernel with `rank` axes: checked, and with defaults."""
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Unsupported(f"'{auto_pad}' is not an auto_pad that ONNX defines")
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    fits = rank and (x.rank - 2, len(strides), len(dilations), len(pads) / 2) == (rank,) * 4
    if not fits or min(pads) < 0 or min(*strides, *dilations) < 1:
        raise Unsupported("the kernel, strides, dilations or pads do not suit the input")
    return pads, strides, dilations


def sliding(
    x: Tensor,
    kernel: Sequence[Dim],
    auto_pad: str,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    ceil_mode: int = 0,
) -> Sliding:
    rank = len(kernel)
    pads, strides, dilations = geometry(x, rank, auto_pad, pads, strides, dilations)
    rows = []
    for axis, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        reach = windows.reach(kernel[axis], dilations[axis])
        before: Dim = pads[axis]
        after: Dim = pads[rank + axis]
        if auto_pad.startswith("SAME"):
            count = sizes.ceil_divide(size, stride)
            missing = sizes.maximum(windows.same_padding(size, stride, reach), 0)
            before, after = windows.split_padding(missing, auto_pad)
        elif ceil_mode:
            count = sizes.ceil_divide(before + size + after - reach, stride) + 1
            # A window may not start in the padding at the end.
            count = sizes.minimum(count, sizes.ceil_divide(before + size, stride))
        else:
            slack = before + size + after - reach
            count = slack // stride + 1
            if stride > 1:  # Just below zero, ONNX Runtime rounds up and finds one window.
                is_clear = sizes.either(sizes.less(-1, slack), sizes.less(slack, 1 - stride))
                x.builder.require(is_clear, "the kernel is larger than the padded input")
        x.builder.require(sizes.less(-1, count), "the kernel is larger than the padded input")
        needed = windows.span(count, stride, reach) - (before + size + after)
        rows.append(
            (sizes.maximum(count, 0), before, after, sizes.maximum(needed, 0) if ceil_mode else 0)
        )
    positions, befores, afters, overhangs = zip(*rows, strict=True)
    return Sliding(Window(kernel, strides, dilations, positions), befores, afters, overhangs)


def sliding_filters(
    x: Tensor,
    weights: Tensor,
    auto_pad: str,
    group: int,
    dilations: Sequence[int] | None,
    kernel_shape: Sequence[int] | None,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
) -> Sliding:
    """Returns the way of a convolution's weights over `x`, which they are required to suit."""
    x.builder.require(
        sizes.equal(x.shape[1], weights.shape[1] * group), "the channels do not match"
    )
    for given, own in zip(kernel_shape or (), weights.shape[2:], strict=False):
        x.builder.require(sizes.equal(given, own), "kernel_shape is not that of the weights")
    return sliding(x, weights.shape[2:], auto_pad, pads, strides, dilations)


@rule("Conv", widen=True)
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    way = sliding_filters(x, weights, auto_pad, group, dilations, kernel_shape, pads, strides)
    bias = None if bias is None else bias.broadcast(weights.shape[:1])
    return way.pad(x).convolve(weights, way.window, group, bias)


@rule("ConvTranspose", widen=True)
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    kernel, rank = weights.shape[2:], weights.rank - 2
    pads, strides, dilations = geometry(x, rank, auto_pad, pads, strides, dilations)
    output_padding = output_padding or [0] * rank
    if len(output_padding) != rank or (output_shape and len(output_shape) not in (rank, x.rank)):
        raise Unsupported("output_padding or output_shape does not suit the input")
    x.builder.require(sizes.equal(x.shape[1], weights.shape[0]), "the channels do not match")
    starts, counts = [], []
    for axis, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        reach = windows.reach(kernel[axis], dilations[axis])
        full = windows.span(size, stride, reach) + output_padding[axis]
        start: Dim = pads[axis]
        count = full - start - pads[rank + axis]
        if output_shape or auto_pad.startswith("SAME"):
            # As in ONNX Runtime and ONNX's inference, SAME never adds to the full result.
            count = (
                output_shape[axis - rank] if output_shape else sizes.minimum(size * stride, full)
            )
            start, _ = windows.split_padding(sizes.maximum(full - count, 0), auto_pad)
        starts.append(start)
        counts.append(count)
    weights = weights.reshape([group, weights.shape[0] // group, *weights.shape[1:]])
    window = Window(kernel, strides, dilations, x.shape[2:])
    steps = zip(kernel, strides, dilations, strict=True)
    has_equal_phases = all(s == 1 or (d == 1 and k % s == 0) for k, s, d in steps)
    spread = _spread_by_phases if has_equal_phases else _spread_by_blocks
    y = spread(x, weights, window, starts, checked_shape(x.builder, counts))
    return y if bias is None else y + bias.along(1, y.rank)


def _spread_by_phases(
    x: Tensor, weights: Tensor, window: Window, starts: Sequence[Dim], counts: Sequence[Dim]
) -> Tensor:
    """One convolution, with a filter for each output position modulo the stride.

    That multiplies by none of the zeros that spacing out the input would bring in.
    """
    (groups, depth, each, *kernel), rank = weights.shape, x.rank - 2
    taps = [size // stride for size, stride in zip(kernel, window.strides, strict=True)]
    split = [dim for pair in zip(taps, window.strides, strict=True) for dim in pair]
    weights = weights.reshape([groups, depth, each, *split])
    tap_axes, phase_axes = range(3, weights.rank, 2), range(4, weights.rank, 2)
    weights = weights.gather({a: weights.shape[a] - 1 - weights.positions(a) for a in tap_axes})
    weights = weights.transpose([0, 2, *phase_axes, 1, *tap_axes])
    weights = weights.reshape([groups * each * sizes.product(window.strides), depth, *taps])

    margins = [(count - 1) * step for count, step in zip(taps, window.dilations, strict=True)]
    positions = [size + margin for size, margin in zip(x.shape[2:], margins, strict=True)]
    x = x.pad([0, 0, *margins], [0, 0, *margins])
    assert isinstance(groups, int)
    y = x.convolve(weights, Window(taps, [1] * rank, window.dilations, positions), groups)

    leading = [x.shape[0], groups * each]
    y = y.reshape([*leading, *window.strides, *positions])
    y = y.transpose([0, 1, *(axis for i in range(2, x.rank) for axis in (i + rank, i))])
    full = [count * stride for count, stride in zip(positions, window.strides, strict=True)]
    missing = [
        sizes.maximum(a + n - size, 0) for a, n, size in zip(starts, counts, full, strict=True)
    ]
    y = y.reshape([*leading, *full]).pad([0] * x.rank, [0, 0, *missing])
    for axis, (start, count) in enumerate(zip(starts, counts, strict=True), 2):
        y = y.slice(axis, start, count)
    return y


def _spread_by_blocks(
    x: Tensor, weights: Tensor, window: Window, starts: Sequence[Dim], counts: Sequence[Dim]
) -> Tensor:
    """One matrix product gives the block that each input position adds to the result."""
    (groups, depth, each, *kernel), batch = weights.shape, x.shape[0]
    rows = weights.reshape([groups, depth, each * sizes.product(kernel)]).transpose([0, 2, 1])
    blocks = rows @ x.reshape([batch, groups, depth, sizes.product(window.positions)])
    blocks = blocks.reshape([batch, groups * each, *kernel, *window.positions])
    return _overlap_add(blocks, window, starts, counts)


def _overlap_add(
    blocks: Tensor, window: Window, starts: Sequence[Dim], counts: Sequence[Dim]
) -> Tensor:
    """Sum `[N, C, *kernel, *positions]` into an image, of which `counts` from `starts` are kept."""
    rank = len(counts)
    if 0 in blocks.shape:
        return blocks.lift(0).broadcast([*blocks.shape[:2], *counts])
    for axis, (kernel, stride, dilation, positions) in enumerate(zip(*window, strict=True)):
        blocks.builder.require(sizes.less(0, kernel * positions), "a spatial axis is empty")
        # Each iteration sums the first kernel axis away.
        image_axis, arange = 2 + rank, blocks.builder.arange
        place = (arange(counts[axis]) + starts[axis]).along(image_axis, blocks.rank)
        if dilation == 1:  # Only every stride-th element of the kernel can land on a place.
            tap = arange(sizes.ceil_divide(kernel, stride)).along(2, blocks.rank) * stride
            tap = tap + place.apply("rem", stride)
        else:
            tap = arange(kernel).along(2, blocks.rank)
        origin = place - tap * dilation
        source = origin / stride
        lands = (origin >= 0) & (source * stride).eq(origin) & (source < positions) & (tap < kernel)
        terms = blocks.gather({2: lands.where(tap, 0), image_axis: lands.where(source, 0)})
        blocks = lands.where(terms, 0).reduce("max" if blocks.dtype == BOOL else "add", 2)
    return blocks


@rule("Col2Im", widen=True)
def col2im(
    columns: Tensor,
    image_shape: Sizes,
    block_shape: Sizes,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    image, block = (checked_shape(columns.builder, dims) for dims in (image_shape, block_shape))
    columns.builder.require(sizes.less(0, sizes.product(block)), "the block is empty")
    leading = [columns.shape[0], columns.shape[1] // sizes.maximum(sizes.product(block), 1)]
    canvas = columns.lift(0).broadcast([*leading, *image])
    way = sliding(canvas, block, "NOTSET", pads, strides, dilations)
    count = sizes.product(way.window.positions)
    columns.builder.require(
        sizes.equal(columns.shape[-1], count), "the blocks do not fit the image"
    )
    blocks = columns.reshape([*leading, *block, *way.window.positions])
    return _overlap_add(blocks, way.window, way.before, image)


@rule("DeformConv", widen=True)
def deform_conv(
    x: Tensor,
    weights: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    (batch, channels, *spatial), (filters, depth, *kernel) = x.shape, weights.shape
    x.builder.require(sizes.equal(channels, depth * group), "the channels do not match")
    way = sliding(x, kernel, "NOTSET", pads, strides, dilations)
    rank, window = len(kernel), way.window
    # Everything is laid out as [N, offset group, channel, *kernel, *positions].
    x = x.reshape([batch, offset_group, channels // offset_group, *[1] * rank, *spatial])
    leading = [batch, offset_group, 1, *kernel]
    offset = offset.reshape([*leading, rank, *window.positions])
    taps = {}
    for axis, size in enumerate(spatial):
        shift = offset.at(3 + rank, axis)
        place = shift.positions(3 + rank + axis) * window.strides[axis] - way.before[axis]
        place = place + shift.positions(3 + axis) * window.dilations[axis]
        taps[3 + rank + axis] = padded(linear_taps(place.cast(x.dtype) + shift), size, "zeros")
    columns = interpolate(x, taps)
    if mask is not None:
        columns = columns * mask.reshape([*leading, *window.positions])
    inner = depth * sizes.product(kernel)
    columns = columns.reshape([batch, group, inner, sizes.product(window.positions)])
    y = weights.reshape([group, filters // group, inner]) @ columns
    y = y.reshape([batch, filters, *window.positions])
    return y if bias is None else y + bias.along(1, y.rank)
