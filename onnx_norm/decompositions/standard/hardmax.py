"""1 at the position that ArgMax gives. Before opset 13, Hardmax works on flattened rows."""

from __future__ import annotations

from lowering.common.dtypes import INT64, WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Hardmax", since=13, types=WIDE_FLOATS, uses="ArgMax CumSum Equal Expand Shape")
def hardmax(x: Expr, *, axis: int) -> Expr:
    ones = op.Expand(x.constant(1, INT64), op.Shape(x))
    positions = op.CumSum(ones, axis, exclusive=1)
    return op.Equal(positions, op.ArgMax(x, axis=axis)).cast(x.dtype)
