"""Only NaN differs from itself."""

from __future__ import annotations

from lowering.common.dtypes import (
    FLOATS,
)
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("IsNaN", since=11, types=FLOATS, uses="Equal Not")
def is_nan(x: Expr) -> Expr:
    return ~op.Equal(x, x)
