"""tan(x) = sin(x) / cos(x)."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import WIDE_FLOATS


@decomposition("Tan", types=WIDE_FLOATS, uses="Cos Div Sin", grade=Grade.ROUNDING)
def tan(x: Expr) -> Expr:
    return op.Sin(x) / op.Cos(x)
