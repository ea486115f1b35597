"""Activation functions, some with a bias."""

from __future__ import annotations

import math

from lowering.common.formulas import activations
from onnx_norm.decompositions.microsoft._common import plus
from onnx_norm.decompositions.registry import microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("BiasGelu Gelu", widen=True)
def gelu(x: Expr, bias: Expr | None = None) -> Expr:
    """Computes the exact Gelu of x + bias."""
    x = plus(x, bias)
    if x.builder.has("Gelu"):
        return op.Gelu(x)
    return activations.gelu(x)


@microsoft("FastGelu", widen=True)
def fast_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    """Computes Gelu of x + bias by its approximation with tanh."""
    x = plus(x, bias)
    if x.builder.has("Gelu"):
        return op.Gelu(x, approximate="tanh")
    return 0.5 * x * (1 + op.Tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))


@microsoft("QuickGelu", widen=True)
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return x * op.Sigmoid(alpha * x)


@microsoft("BiasSoftmax", widen=True)
def bias_softmax(x: Expr, bias: Expr, *, is_inner_broadcast: int, axis: int = 1) -> Expr:
    """Takes the softmax of the rows of x + bias, where several rows share a row of the bias."""
    rows = op.Flatten(x, axis=axis)
    width = rows.size(1)
    bias = bias.reshape(-1, width)
    if is_inner_broadcast:  # Neighbouring rows share one.
        total = rows.reshape(bias.size(0), -1, width) + bias.unsqueeze(1)
    else:
        total = rows.reshape(-1, bias.size(0), width) + bias
    return op.Softmax(total, axis=-1).reshape_like(x)
