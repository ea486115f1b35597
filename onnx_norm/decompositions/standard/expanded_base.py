"""Pow, for a consumer that multiplies out a constant exponent and forgets its shape."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Pow", since=8, uses="Expand Pow Shape", lifts="widening-exponent", guards=True)
def expanded_base(x: Expr, exponent: Expr) -> Expr:
    return op.Pow(op.Expand(x, op.Shape(exponent)), exponent)
