"""ONNX Runtime's own QuantizeLinear and DequantizeLinear, which had some types before ONNX's."""

from __future__ import annotations

from onnx_norm.decompositions.registry import microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("QuantizeLinear", widen=True)
def quantize_linear(x: Expr, scale: Expr, zero: Expr | None = None, *, axis: int = 1) -> Expr:
    return op.QuantizeLinear(x, scale, zero, axis=axis)


@microsoft("DequantizeLinear", widen=True)
def dequantize_linear(x: Expr, scale: Expr, zero: Expr | None = None, *, axis: int = 1) -> Expr:
    return op.DequantizeLinear(x, scale, zero, axis=axis)
