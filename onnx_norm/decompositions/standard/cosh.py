"""cosh(x) = (exp(x) + exp(-x)) / 2."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Cosh", types=WIDE_FLOATS, uses="Abs Add Div Exp Mul", grade=Grade.ROUNDING)
def cosh(x: Expr) -> Expr:
    root = op.Exp(abs(x) * 0.5)  # exp(|x|) would overflow before cosh does.
    return root * 0.5 * root + 0.5 / (root * root)
