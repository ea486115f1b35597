"""max(x, 0)."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import SIGNED


@decomposition("Relu", types=SIGNED, uses="Max")
def relu(x: Expr) -> Expr:
    return op.Max(x, 0)
