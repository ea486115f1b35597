"""sigmoid(x) = 1 / (1 + exp(-x))."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Sigmoid", types=WIDE_FLOATS, uses="Add Div Exp Neg", grade=Grade.ROUNDING)
def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + op.Exp(-x))
