"""exp(x) - 1 = tanh(x / 2) (exp(x) + 1), which does not cancel near 0."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Expm1", types=WIDE_FLOATS, uses="Add Exp Mul Tanh", grade=Grade.ROUNDING)
def expm1(x: Expr) -> Expr:
    return op.Tanh(x * 0.5) * (op.Exp(x) + 1)
