"""Activation functions."""

from __future__ import annotations

import math

from lowering.dtypes import finite_range
from lowering.errors import Unsupported
from lowering.ops.layout import flatten
from lowering.registry import rule
from lowering.tensor import Tensor


@rule("Relu")
def relu(x: Tensor) -> Tensor:
    return x.maximum(0)


@rule("Clip", since=6)
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    """A missing bound is the last finite value. As in ONNX Runtime, a NaN bound does nothing."""
    least, greatest = finite_range(x.dtype)
    low = x.lift(least if min is None else min).reshape([])
    high = x.lift(greatest if max is None else max).reshape([])
    raised = (x < low).where(low, x)
    return (raised > high).where(high, raised)


@rule("Sigmoid", widen=True)
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + (-x).exp())


@rule("Gelu", widen=True)
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    if approximate == "none":
        return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).tanh())
    raise Unsupported(f"'{approximate}' is not an approximation that ONNX defines")


@rule("Softplus", widen=True)
def softplus(x: Tensor) -> Tensor:
    """ONNX's own body overflows."""
    return x.maximum(0) + (-x.abs()).exp().apply("log1p")


@rule("Softmax", since=13, widen=True)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    e = (x - x.max(axis, keepdims=True)).exp()
    return e / e.sum(axis, keepdims=True)


@rule("Softmax", widen=True)
def softmax_of_rows(x: Tensor, *, axis: int) -> Tensor:
    return softmax(flatten(x, axis=axis), axis=1).reshape(x.shape)


@rule("LogSoftmax", since=13, widen=True)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - shifted.exp().sum(axis, keepdims=True).log()


@rule("LogSoftmax", widen=True)
def log_softmax_of_rows(x: Tensor, *, axis: int) -> Tensor:
    return log_softmax(flatten(x, axis=axis), axis=1).reshape(x.shape)
