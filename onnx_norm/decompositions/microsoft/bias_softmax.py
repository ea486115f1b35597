"""Softmax of the rows of x + bias, where several rows share a row of the bias."""

from __future__ import annotations

from onnx_norm.decompositions.registry import microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("BiasSoftmax", widen=True)
def bias_softmax(x: Expr, bias: Expr, *, is_inner_broadcast: int, axis: int = 1) -> Expr:
    rows = op.Flatten(x, axis=axis)
    width = rows.size(1)
    bias = bias.reshape(-1, width)
    if is_inner_broadcast:  # Neighbouring rows share one.
        total = rows.reshape(bias.size(0), -1, width) + bias.unsqueeze(1)
    else:
        total = rows.reshape(-1, bias.size(0), width) + bias
    return op.Softmax(total, axis=-1).reshape_like(x)
