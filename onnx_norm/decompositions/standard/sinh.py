"""sinh(x) = tanh(x) cosh(x), which does not cancel near 0."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard.cosh import cosh
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Sinh", types=WIDE_FLOATS, uses="Abs Add Div Exp Mul Tanh", grade=Grade.ROUNDING)
def sinh(x: Expr) -> Expr:
    return op.Tanh(x) * cosh(x)
