"""Pools and convolutions of quantized images, whose channels may come last."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onnx_norm.decompositions.microsoft._quantized import dequantized, quantized
from onnx_norm.decompositions.registry import microsoft, rank_of
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@microsoft("QLinearAveragePool QLinearGlobalAveragePool")
def quantized_pool(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero: Expr | None = None,
    *,
    op_type: str,
    channels_last: int = 0,
    **window: Any,
) -> Expr:
    window = _with_one_padding(window)
    if window.get("ceil_mode") and window.get("count_include_pad") and "auto_pad" not in window:
        window = _with_overhang_padded(window)

    def pool(image: Expr) -> Expr:
        real, own = _with_explicit_pads(dequantized(image, x_scale, x_zero), window)
        y = op[op_type.removeprefix("QLinear")](real, **own)
        return quantized(y, scale, zero, x.dtype)

    return _with_channels_first(pool, x) if channels_last else pool(x)


@microsoft("QLinearConv")
def quantized_conv(x: Expr, *operands: Expr | None, channels_last: int = 0, **window: Any) -> Expr:
    def convolve(image: Expr) -> Expr:
        return op.QLinearConv(image, *operands, **window)

    return _with_channels_first(convolve, x) if channels_last else convolve(x)


@microsoft("NhwcMaxPool", grade=Grade.EXACT)
def max_pool_of_channels_last(x: Expr, **window: Any) -> Expr:
    def pool(image: Expr) -> Expr:
        image, own = _with_explicit_pads(image, _with_one_padding(window))
        return op.MaxPool(image, **own)

    return _with_channels_first(pool, x)


def _with_one_padding(window: Mapping[str, Any]) -> dict[str, Any]:
    """`auto_pad` overrides `pads`. It stays only if it pads, and then no window hangs over."""
    mode = window.get("auto_pad") or "NOTSET"
    dropped = {"NOTSET": ["auto_pad"], "VALID": ["auto_pad", "pads"]}.get(
        mode, ["ceil_mode", "pads"]
    )
    return {name: given for name, given in window.items() if name not in dropped}


def _with_explicit_pads(image: Expr, window: Mapping[str, Any]) -> tuple[Expr, Mapping[str, Any]]:
    """With long strides SAME can ask for negative padding, which these kernels take as a crop."""
    sizes, is_dilated = (image.dims or [None] * 3)[2:], max(window.get("dilations", [1])) > 1
    if not {"auto_pad", "strides"} <= window.keys() or None in sizes or is_dilated:
        return image, window
    kernel, strides = np.array(window["kernel_shape"]), np.array(window["strides"])
    needed = kernel - 1 - (np.array(sizes) - 1) % strides
    halved = needed + 1 if window["auto_pad"] == "SAME_LOWER" else needed
    before = np.trunc(halved / 2).astype(int)
    for axis, pad in enumerate(before.tolist(), 2):
        if pad < 0:
            image = image.slice(axis, -pad, image.size(axis))
    pads = np.maximum([*before, *(needed - before)], 0).tolist()
    return image, {**window, "auto_pad": None, "pads": pads}


def _with_overhang_padded(window: Mapping[str, Any]) -> dict[str, Any]:
    """This kernel counts what a window has past the padding, and AveragePool does not."""
    kernel = np.array(window["kernel_shape"])
    before, after = np.reshape(window.get("pads", [0] * 2 * len(kernel)), (2, -1))
    after = np.minimum(after + np.array(window.get("strides", 1)), kernel) - 1
    return {**window, "ceil_mode": 0, "pads": [*before.tolist(), *after.tolist()]}


def _with_channels_first(compute: Callable[[Expr], Expr], x: Expr) -> Expr:
    last = rank_of(x, "X") - 1
    return compute(x.transpose(0, last, *range(1, last))).transpose(0, *range(2, last + 1), 1)
