"""Operators that read an image between its pixels."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_norm.generator.draft import FLOAT, Draft, Misfit
from onnx_norm.generator.registry import family

_TRANSFORMS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
# Most are not exact in binary, so that a product's rounding decides the size.
_SCALES = (0.3, 0.5, 0.6, 0.7, 0.9, 1.0, 1.1, 1.3, 1.4, 1.5, 2.0, 3.0)


@family("Resize", weight=16)
def resize(d: Draft, op: str) -> None:
    mode = d.pick(None, "nearest", "linear", "linear", *["cubic"] * (d.opset >= 11))
    x = d.data((1, 2, 3, 4, 4, 4), FLOAT, least=1, most=d.pick(5, 10))
    resized = range(max(x.rank - 2, 0), x.rank)
    axes = d.maybe([*d.pick(list, reversed)(resized)]) if d.opset >= 18 else None
    listed = axes or range(x.rank)
    transforms = [*_TRANSFORMS, "tf_crop_and_resize", *["half_pixel_symmetric"] * (d.opset >= 19)]
    transform = d.maybe(*transforms)
    by_sizes = d.opset >= 11 and d.chance(0.5)
    scales = [d.pick(*_SCALES) if axis in resized else 1.0 for axis in listed]
    sizes = [d.integer(1, 9) if axis in resized else x.shape[axis] for axis in listed]
    region = [d.pick(0.0, 0.21, -0.23) if axis in resized else 0.0 for axis in listed]
    region += [d.pick(1.0, 0.77, 1.19) if axis in resized else 1.0 for axis in listed]
    absent = np.zeros(0, np.float32) if d.opset < 13 else None
    has_policy = by_sizes and (axes is not None or x.rank <= 2)
    policy = d.maybe("not_larger", "not_smaller") if has_policy else None
    operands: list[Any] = [x, region if transform == "tf_crop_and_resize" else absent]
    operands += [absent, sizes] if by_sizes else [scales]
    attributes: dict[str, Any] = {
        "mode": mode,
        "coordinate_transformation_mode": transform,
        "nearest_mode": d.maybe(*_ROUNDINGS),
        "cubic_coeff_a": d.maybe(-0.5),
        "exclude_outside": d.flag() if mode == "cubic" else None,
        "extrapolation_value": d.maybe(7.0),
        "antialias": d.maybe(0, 1) if mode in ("linear", "cubic") else None,
        "keep_aspect_ratio_policy": policy,
    }
    signed = axes and [d.signed(axis, x.rank) for axis in axes]
    [y] = d.node(
        op,
        *(operands if d.opset >= 11 else [x, scales]),
        axes=axes if policy else signed,
        **attributes,
    )
    if transform == "tf_crop_and_resize" and any(x.shape[a] == y.shape[a] for a in resized):
        raise Misfit("ONNX Runtime can ignore the region on an axis that keeps its size")
    if policy and signed != axes:  # ONNX Runtime would skip the negative ones.
        d.stands_in_for(op, *operands, axes=signed, **attributes)


@family("Upsample", weight=2)
def upsample(d: Draft, op: str) -> None:
    x = d.data((2, 4), FLOAT, least=1, most=10)
    scales = [1.0] * (x.rank - 2) + [d.pick(*(s for s in _SCALES if s >= 1)) for _ in range(2)]
    d.node(op, x, scales=scales, mode=d.maybe("nearest", "linear"))


@family("GridSample", weight=4)
def grid_sample(d: Draft, op: str) -> None:
    x = d.data((4, 4, 5), FLOAT, least=1, most=4)
    grid = [x.shape[0], *d.integers(x.rank - 2, 1, 3), x.rank - 2]
    prefix = "bi" if d.opset < 20 else ""
    d.node(
        op,
        x,
        d.given(d.between(grid, -(reach := d.pick(1, 1.5, 4)), reach, np.float32)),
        mode=d.maybe("nearest", f"{prefix}linear", f"{prefix}cubic"),
        padding_mode=d.maybe("zeros", "border", "reflection"),
        align_corners=d.flag(),
    )


@family("AffineGrid", weight=2)
def affine_grid(d: Draft, op: str) -> None:
    rank, batch = d.integer(2, 3), d.integer(1, 2)
    theta = d.input(d.values([batch, rank, rank + 1], np.float32))
    d.node(op, theta, [batch, *d.integers(rank + 1, 2, 4)], align_corners=d.flag())


@family("RoiAlign", weight=4)
@family("MaxRoiPool", weight=2)
def region_pool(d: Draft, op: str) -> None:
    x, count = d.data([4], FLOAT, least=1, most=6), d.integer(d.pick(0, 1, 1), 3)
    corners = np.sort(d.between([count, 2, 2], -1, 7, np.float32), 1).reshape(count, 4)
    images = d.between([count], 0, x.shape[0] - 1, np.int64)
    height, width = d.integers(2, 1, 3)
    regions = [corners, images]
    if op == "MaxRoiPool":
        regions = [np.column_stack([images, corners]).astype(np.float32)]
    d.node(
        op,
        x,
        *map(d.given, regions),
        pooled_shape=[height, width],
        output_height=height,
        output_width=width,
        spatial_scale=d.maybe(0.5),
        sampling_ratio=d.maybe(0, 1, 2),
        mode=d.maybe("avg", "max"),
        coordinate_transformation_mode=d.maybe("half_pixel", "output_half_pixel"),
    )
