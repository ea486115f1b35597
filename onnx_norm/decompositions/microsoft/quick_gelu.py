"""x sigmoid(alpha x)."""

from __future__ import annotations

from onnx_norm.decompositions.registry import microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("QuickGelu", widen=True)
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return x * op.Sigmoid(alpha * x)
