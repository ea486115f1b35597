"""min(max(x, low), high)."""

from __future__ import annotations

from lowering.common.dtypes import INTEGERS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Clip", since=12, types=INTEGERS, uses="Max Min")
def clip(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    raised = x if low is None else op.Max(x, low)
    return raised if high is None else op.Min(raised, high)
