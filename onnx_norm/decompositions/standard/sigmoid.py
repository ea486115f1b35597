"""sigmoid(x) = 1 / (1 + exp(-x))."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import WIDE_FLOATS


@decomposition("Sigmoid", types=WIDE_FLOATS, uses="Add Div Exp Neg", grade=Grade.ROUNDING)
def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + op.Exp(-x))
