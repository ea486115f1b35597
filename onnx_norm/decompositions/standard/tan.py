"""tan(x) = sin(x) / cos(x)."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Tan", types=WIDE_FLOATS, uses="Cos Div Sin", grade=Grade.ROUNDING)
def tan(x: Expr) -> Expr:
    return op.Sin(x) / op.Cos(x)
