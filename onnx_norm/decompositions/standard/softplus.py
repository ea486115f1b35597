"""log(1 + exp(x)), without the overflow of ONNX's function body."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard.log1p import log1p
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import WIDE_FLOATS


@decomposition(
    "Softplus",
    types=WIDE_FLOATS,
    uses="Abs Add Div Equal Exp Greater Log Mul Neg Or Relu Sub Where",
    grade=Grade.ROUNDING,
)
def softplus(x: Expr) -> Expr:
    return op.Relu(x) + log1p(op.Exp(-abs(x)))
