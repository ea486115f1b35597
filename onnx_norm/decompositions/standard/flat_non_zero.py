"""NonZero of the flattened tensor, and then each position as an index."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "NonZero",
    uses="Concat Div Gather Max Mul NonZero Reshape Shape Sub",
    lifts="rank",
    when=lambda x: x.rank > 0,
)
def flat_non_zero(x: Expr) -> Expr:
    flat, rows = op.NonZero(op.Reshape(x, shape=[-1])), []
    for size in reversed(x.sizes(range(1, x.rank))):
        # An empty tensor has no indices, but a divisor of 0 may be refused all the same.
        divisor = size if size.elements else op.Max(size, 1)
        outer = flat / divisor
        rows.append(flat - outer * divisor)
        flat = outer
    return op.Concat(flat, *reversed(rows), axis=0)
