"""Matrix products of quantized operands, in int32, scaled to floats."""

from __future__ import annotations

from lowering.common.dtypes import FLOAT
from onnx_norm.decompositions.microsoft._common import plus
from onnx_norm.decompositions.microsoft._quantized import dynamic_product, quantized, real_product
from onnx_norm.decompositions.registry import microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("MatMulIntegerToFloat", widen=True)
def mat_mul_integer_to_float(
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    return plus(real_product(a, a_scale, a_zero, b, b_scale, b_zero), bias)


@microsoft("DynamicQuantizeMatMul", widen=True)
def dynamic_quantize_mat_mul(
    a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None = None, bias: Expr | None = None
) -> Expr:
    return plus(dynamic_product(a, b, b_scale, b_zero), bias)


@microsoft("QGemm")
def quantized_gemm(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    c: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero: Expr | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    a, b = a.transpose(1, 0) if transA else a, b.transpose(1, 0) if transB else b
    product = plus(op.MatMulInteger(a, b, a_zero, b_zero), c).cast(FLOAT)
    scale = alpha * a_scale * b_scale
    if y_scale is None:
        return product * scale
    # The scales are combined first, as in ONNX Runtime: another order rounds differently.
    return quantized(product * (scale / y_scale), scale.constant(1), y_zero, a.dtype)
