"""x, or x times the slope where x is negative."""

from __future__ import annotations

from lowering.common.dtypes import SIGNED, WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("PRelu", types=[*SIGNED, *WIDE_FLOATS], uses="Less Mul Where")
def prelu(x: Expr, slope: Expr) -> Expr:
    return op.Where(x < 0, x * slope, x)
