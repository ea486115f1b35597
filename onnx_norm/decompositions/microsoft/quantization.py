"""Quantization, and the operators without a window that dequantize, compute and quantize."""

from __future__ import annotations

from onnx_norm.decompositions.microsoft._common import softmax_of_rows
from onnx_norm.decompositions.microsoft._quantized import dequantized, quantized
from onnx_norm.decompositions.registry import microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("QuantizeLinear", widen=True)
def quantize_linear(x: Expr, scale: Expr, zero: Expr | None = None, *, axis: int = 1) -> Expr:
    """ONNX Runtime's own operator had some types before ONNX's."""
    return op.QuantizeLinear(x, scale, zero, axis=axis)


@microsoft("DequantizeLinear", widen=True)
def dequantize_linear(x: Expr, scale: Expr, zero: Expr | None = None, *, axis: int = 1) -> Expr:
    return op.DequantizeLinear(x, scale, zero, axis=axis)


@microsoft("QLinearAdd QLinearMul")
def quantized_arithmetic(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr | None,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr | None,
    scale: Expr,
    zero: Expr | None = None,
    *,
    op_type: str,
) -> Expr:
    operands = dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero)
    return quantized(op[op_type.removeprefix("QLinear")](*operands), scale, zero, a.dtype)


@microsoft("QLinearLeakyRelu QLinearSigmoid")
def quantized_activation(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero: Expr | None = None,
    *,
    op_type: str,
    alpha: float | None = None,
) -> Expr:
    y = op[op_type.removeprefix("QLinear")](dequantized(x, x_scale, x_zero), alpha=alpha)
    return quantized(y, scale, zero, x.dtype)


@microsoft("QLinearSoftmax")
def quantized_softmax(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero: Expr,
    *,
    opset: int,
    axis: int = -1,
) -> Expr:
    real = dequantized(x, x_scale, x_zero)
    y = op.Softmax(real, axis=axis) if opset >= 13 else softmax_of_rows(real, axis)
    # ONNX Runtime counts the steps that fit in 1. Quantizers give it 256 of them.
    return quantized(y * op.Floor(1 / scale), y.constant(1), zero, x.dtype)


@microsoft("QLinearWhere")
def quantized_where(condition: Expr, *operands: Expr) -> Expr:
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero = operands
    chosen = op.Where(condition, dequantized(x, x_scale, x_zero), dequantized(y, y_scale, y_zero))
    return quantized(chosen, scale, zero, x.dtype)


@microsoft("QLinearConcat")
def quantized_concat(scale: Expr, zero: Expr, *triples: Expr, axis: int) -> Expr:
    parts = [dequantized(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return quantized(op.Concat(*parts, axis=axis), scale, zero, zero.dtype)
