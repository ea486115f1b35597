"""A Cast keeps a Where from being fused with what computes its condition."""

from __future__ import annotations

from lowering.common.dtypes import INT32
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Where", uses="Equal Where", lifts="fused-condition")
def compared_condition(condition: Expr, x: Expr, y: Expr) -> Expr:
    return op.Where(op.Equal(condition.cast(INT32), 1), x, y)
