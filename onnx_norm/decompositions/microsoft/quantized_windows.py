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
    if (
        window.get("ceil_mode")
        and window.get("count_include_pad")
        and window.get("auto_pad", "NOTSET") == "NOTSET"
    ):
        window = _with_overhang_padded(window)

    def pool(image: Expr) -> Expr:
        y = op[op_type.removeprefix("QLinear")](dequantized(image, x_scale, x_zero), **window)
        return quantized(y, scale, zero, x.dtype)

    return _with_channels_first(pool, x) if channels_last else pool(x)


@microsoft("QLinearConv")
def quantized_conv(x: Expr, *operands: Expr | None, channels_last: int = 0, **window: Any) -> Expr:
    def convolve(image: Expr) -> Expr:
        return op.QLinearConv(image, *operands, **window)

    return _with_channels_first(convolve, x) if channels_last else convolve(x)


@microsoft("NhwcMaxPool", grade=Grade.EXACT)
def max_pool_of_channels_last(x: Expr, **window: Any) -> Expr:
    return _with_channels_first(lambda image: op.MaxPool(image, **window), x)


def _with_overhang_padded(window: Mapping[str, Any]) -> dict[str, Any]:
    """This kernel counts what a window has past the padding, and AveragePool does not."""
    kernel = np.array(window["kernel_shape"])
    before, after = np.reshape(window.get("pads", [0] * 2 * len(kernel)), (2, -1))
    after = np.minimum(after + np.array(window.get("strides", 1)), kernel) - 1
    return {**window, "ceil_mode": 0, "pads": [*before.tolist(), *after.tolist()]}


def _with_channels_first(compute: Callable[[Expr], Expr], x: Expr) -> Expr:
    last = rank_of(x, "X") - 1
    return compute(x.transpose(0, last, *range(1, last))).transpose(0, *range(2, last + 1), 1)
