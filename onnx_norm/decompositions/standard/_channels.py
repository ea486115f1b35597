"""Parameters with one element for each channel."""

from __future__ import annotations

from onnx_norm.rewriter.expr import Expr, op


def along_channels(parameter: Expr, rank: int) -> Expr:
    """Shaped to broadcast along axis 1 of a tensor of this rank."""
    return op.Unsqueeze(parameter, axes=[*range(1, rank - 1)]) if rank > 2 else parameter
