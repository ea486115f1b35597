"""Forms that a consumer runs only outside a branch or a loop."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "Transpose",
    uses="Squeeze Transpose Unsqueeze",
    lifts="nested-transpose",
    when=lambda x: x.rank > 0,
)
def transpose_before_unit_axis(x: Expr, *, perm: Sequence[int] = ()) -> Expr:
    """Adds a last axis that stays in place. That is two more nodes, and no more memory."""
    order = perm or range(x.rank)[::-1]
    return op.Squeeze(x.unsqueeze(x.rank).transpose(*order, x.rank), axes=[x.rank])
