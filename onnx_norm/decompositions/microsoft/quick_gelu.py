"""x sigmoid(alpha x)."""

from __future__ import annotations

from lowering.common.dtypes import FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "QuickGelu", domain="com.microsoft", types=FLOATS, uses="Mul Sigmoid", grade=Grade.ROUNDING
)
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return x * op.Sigmoid(alpha * x)
