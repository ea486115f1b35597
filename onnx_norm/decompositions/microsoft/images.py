"""Operators that sample, widen or pool images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.common.dtypes import INT32, INT64
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft, rank_of
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, Size, op

# From this opset on, GridSample's modes have no "bi" in their names.
_OPSET_WITH_ANY_RANK = 20


@microsoft("GridSample")
def grid_sample(x: Expr, grid: Expr, *, site: Site, mode: str = "bilinear", **others: Any) -> Expr:
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise Uncovered(f"the mode '{mode}'")
    is_renamed = site.context.opset >= _OPSET_WITH_ANY_RANK
    return op.GridSample(x, grid, mode=mode.removeprefix("bi") if is_renamed else mode, **others)


@microsoft("ConvTransposeWithDynamicPads", widen=True)
def conv_transpose_with_pads(
    x: Expr,
    w: Expr,
    pads: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    **window: Any,
) -> Expr:
    if auto_pad.startswith("SAME"):
        return op.ConvTranspose(x, w, bias, auto_pad=auto_pad, **window)
    if (known := pads.elements) is not None:
        return op.ConvTranspose(x, w, bias, pads=known.tolist(), **window)
    whole, rank = op.ConvTranspose(x, w, bias, **window), rank_of(w, "W") - 2
    sides = pads.reshape(2, rank)
    ends = op.Shape(whole).slice(0, 2, rank + 2) - sides.at(0, 1)
    return op.Slice(whole, sides.at(0, 0), ends, axes=list(range(2, rank + 2)))


@microsoft("CropAndResize", widen=True)
def crop_and_resize(
    x: Expr,
    boxes: Expr,
    images: Expr,
    size: Expr,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Expr:
    """A box is the top, left, bottom and right of a crop, as shares of its image."""
    if mode.lower() not in ("bilinear", "nearest"):
        raise Uncovered(f"the mode '{mode}'")
    height, width, known = x.size(2), x.size(3), size.elements
    counts = [size.at(0, n).cast(INT64) if known is None else int(known[n]) for n in (0, 1)]
    down = _samples(boxes.slice(1, 0, 1), boxes.slice(1, 2, 3), height, counts[0], new_axis=2)
    across = _samples(boxes.slice(1, 1, 2), boxes.slice(1, 3, 4), width, counts[1], new_axis=1)
    pixels = x.transpose(0, 2, 3, 1).reshape_to(x.size(0) * height * width, x.size(1))
    first_rows = images.cast(INT64).unsqueeze(1, 2) * height

    def pixel(row: Expr, column: Expr) -> Expr:
        return op.Gather(pixels, (first_rows + row) * width + column)

    if mode.lower() == "nearest":
        y = pixel(down.nearest(), across.nearest())
    else:
        rows = (down.before, down.after)
        y = down.blend(
            *(across.blend(pixel(r, across.before), pixel(r, across.after)) for r in rows)
        )
    inside = (down.inside & across.inside).unsqueeze(3)
    return op.Where(inside, y, extrapolation_value).transpose(0, 3, 1, 2)


class _Samples(NamedTuple):
    """Points along one axis: the pixels on both sides of each, and how far it is past the first."""

    before: Expr
    after: Expr
    share: Expr
    inside: Expr

    def nearest(self) -> Expr:
        return op.Where(self.share < 0.5, self.before, self.after)

    def blend(self, first: Expr, second: Expr) -> Expr:
        return first + (second - first) * self.share.unsqueeze(3)


def _samples(start: Expr, end: Expr, size: Size, count: Size, new_axis: int) -> _Samples:
    """The steps are ONNX Runtime's, since rounding decides whether a point is inside."""
    last, gaps = start.index(size - 1), start.index(count - 1)
    extent, steps = last.cast(start.dtype), start.arange(count)
    stride = (end - start) * extent / op.Max(gaps, 1).cast(start.dtype)
    points = op.Where(
        steps.eq(0), start * extent, start * extent + steps.cast(start.dtype) * stride
    )
    points = op.Where(steps.eq(gaps), op.Where(gaps > 0, end, 0.5 * (start + end)) * extent, points)
    points = points.unsqueeze(new_axis)
    inside = op.GreaterOrEqual(points, 0) & op.LessOrEqual(points, extent)
    points = op.Where(inside, points, 0)
    before, after = op.Floor(points), op.Ceil(points)
    return _Samples(
        before.cast(INT32).cast(INT64), after.cast(INT32).cast(INT64), points - before, inside
    )


@microsoft("MaxpoolWithMask", grade=Grade.EXACT)
def masked_max_pool(
    x: Expr,
    mask: Expr,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    storage_order: int = 0,
) -> Expr:
    """Along the last axis, a window ends at its first masked element. No result has an order."""
    if {*(mask.dims or [])[:2]} - {None, 1}:  # ONNX Runtime reads those at the wrong places.
        raise Uncovered("a mask that images or channels do not share")
    mask = mask.reshape(1, 1, *[0] * len(kernel_shape))
    rank, lowest = len(kernel_shape), float(np.finfo(x.dtype.numpy()).min)
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    strides = strides or [1] * rank

    def windows(values: Expr, axis: int, fill: float) -> Expr:
        """Gives the windows along a spatial axis, with their elements on the axis after it."""
        size, kernel, stride = x.index(x.size(axis + 2)), kernel_shape[axis], strides[axis]
        count, before = (size + sum(pads[axis::rank]) - kernel) / stride + 1, x.index(pads[axis])
        if auto_pad.startswith("SAME"):
            count = (size + (stride - 1)) / stride
            before = ((count - 1) * stride + kernel - size + int(auto_pad == "SAME_LOWER")) / 2
        places = (x.arange(count) * stride - before).unsqueeze(1) + x.arange(kernel)
        inside = op.Min(op.Max(places, 0), size - 1)
        is_inside = inside.eq(places).reshape(0, 0, *[1] * (values.rank - axis - 3))
        return op.Where(is_inside, op.Gather(values, inside, axis=axis + 2), fill)

    is_masked = mask.eq(0)
    if rank > 1:  # ONNX Runtime does not look at the very first element's mask.
        is_masked &= (x.arange(op.Size(mask)) > 0).reshape_like(mask)
    stops = op.CumSum(windows(is_masked.cast(INT32), rank - 1, 0), x.index(rank + 2))
    y = op.Where(x > lowest, x, lowest)
    for axis in reversed(range(rank)):
        y = windows(y, axis, lowest)
        y = op.Where(stops > 0, lowest, y) if axis == rank - 1 else y
        y = op.ReduceMax(y, axes=[axis + 3], keepdims=0)
    return y
