"""The mean of several tensors, from their sum."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import WIDE_FLOATS


@decomposition("Mean", types=WIDE_FLOATS, uses="Div Sum")
def mean(*operands: Expr) -> Expr:
    return op.Sum(*operands) / len(operands)
