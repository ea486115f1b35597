"""max(x, 0)."""

from __future__ import annotations

from lowering.common.dtypes import SIGNED
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Relu", types=SIGNED, uses="Max")
def relu(x: Expr) -> Expr:
    return op.Max(x, 0)
