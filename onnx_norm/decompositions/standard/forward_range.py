"""A Range that would count backwards ends at its start."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Range", uses="Less Range Where Xor", lifts="backward-range", guards=True)
def forward_range(start: Expr, limit: Expr, delta: Expr) -> Expr:
    if (step := delta.elements) is None:
        is_empty = op.Xor(limit < start, delta < 0)
    else:
        is_empty = limit < start if step > 0 else start < limit
    return op.Range(start, op.Where(is_empty, start, limit), delta)
