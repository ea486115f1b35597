"""Matrix products of quantized operands, in int32, scaled to floats."""

from __future__ import annotations

from lowering.common.dtypes import FLOAT
from onnx_norm.decompositions.microsoft._common import plus, runtime_differs
from onnx_norm.decompositions.microsoft._quantized import dynamic_product, quantized, real_product
from onnx_norm.decompositions.registry import Site, microsoft
from onnx_norm.decompositions.standard.quantization import is_single
from onnx_norm.rewriter.expr import Expr, op

_SCALED_BIAS = "scales the bias too, where a scale has such a shape"


@microsoft("MatMulIntegerToFloat", widen=True)
def mat_mul_integer_to_float(
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
    *,
    site: Site,
) -> Expr:
    if bias is not None and not (is_single(a_scale) and _is_by_column(b_scale, b)):
        runtime_differs(site, _SCALED_BIAS)
    return plus(real_product(a, a_scale, a_zero, b, b_scale, b_zero), bias)


@microsoft("DynamicQuantizeMatMul", widen=True)
def dynamic_quantize_mat_mul(
    a: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
    *,
    site: Site,
) -> Expr:
    if bias is not None and not _is_by_column(b_scale, b):
        runtime_differs(site, _SCALED_BIAS)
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
    # The scales are combined first, as in ONNX Runtime: another order rounds differently.
    scale = alpha * a_scale * b_scale
    y = product * (scale if y_scale is None else scale / y_scale)
    return y if y_zero is None else quantized(y, y.constant(1), y_zero, y_zero.dtype)


def _is_by_column(scale: Expr, b: Expr) -> bool:
    """Returns whether a scale has one element for all of `b`, or one for each of its columns."""
    if is_single(scale) or (scale.rank, b.rank) == (1, 2):
        return True
    dims = b.dims or []
    return len(dims) > 1 and scale.dims == [*dims[:-2], 1, dims[-1]]
