"""Gelu of x + bias: exact, or by its approximation with tanh."""

from __future__ import annotations

import math

from onnx_norm.decompositions.microsoft._common import plus
from onnx_norm.decompositions.registry import microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("BiasGelu Gelu", widen=True)
def gelu(x: Expr, bias: Expr | None = None) -> Expr:
    x = plus(x, bias)
    if x.builder.has("Gelu"):
        return op.Gelu(x)
    return 0.5 * x * (1 + op.Erf(x * math.sqrt(0.5)))


@microsoft("FastGelu", widen=True)
def fast_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    x = plus(x, bias)
    if x.builder.has("Gelu"):
        return op.Gelu(x, approximate="tanh")
    return 0.5 * x * (1 + op.Tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
