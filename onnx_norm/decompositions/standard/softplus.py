"""log(1 + exp(x)), without the overflow of ONNX's function body."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard.log1p import log1p
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "Softplus",
    types=WIDE_FLOATS,
    uses="Abs Add Div Equal Exp Less Log Mul Neg Relu Sub Where",
    grade=Grade.ROUNDING,
)
def softplus(x: Expr) -> Expr:
    return op.Relu(x) + log1p(op.Exp(-abs(x)))
