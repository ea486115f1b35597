"""sinh(x) = tanh(x) cosh(x), which does not cancel near 0."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard.cosh import cosh
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import WIDE_FLOATS


@decomposition("Sinh", types=WIDE_FLOATS, uses="Abs Add Div Exp Mul Tanh", grade=Grade.ROUNDING)
def sinh(x: Expr) -> Expr:
    return op.Tanh(x) * cosh(x)
