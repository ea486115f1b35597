"""The mean of several tensors, from their sum."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Mean", types=WIDE_FLOATS, uses="Div Sum")
def mean(*operands: Expr) -> Expr:
    return op.Sum(*operands) / len(operands)
