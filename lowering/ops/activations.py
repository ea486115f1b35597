"""Activation functions."""

from __future__ import annotations

import math

from lowering.common.dtypes import BOOL, DOUBLE, FLOATS, finite_range
from lowering.common.errors import Unsupported
from lowering.common.formulas import activations
from lowering.core.registry import rule
from lowering.core.tensor import Tensor
from lowering.ops.layout import flatten
from lowering.ops.reductions import position_of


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
    return activations.sigmoid(x)


@rule("Gelu", widen=True)
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    if approximate == "none":
        return activations.gelu(x)
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).tanh())
    raise Unsupported(f"'{approximate}' is not an approximation that ONNX defines")


@rule("Softplus", widen=True)
def softplus(x: Tensor) -> Tensor:
    """Computes log(1 + exp(x)) without the overflow of ONNX's function body."""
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


@rule("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    first = position_of(x.max(axis, keepdims=True), x, axis, keepdims=1, last=0)
    return x.positions(axis).eq(first).cast(x.dtype)


@rule("Hardmax")
def hardmax_of_rows(x: Tensor, *, axis: int) -> Tensor:
    return hardmax(flatten(x, axis=axis), axis=1).reshape(x.shape)


@rule("LeakyRelu", since=6, widen=True)
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return (x < 0).where(alpha * x, x)


@rule("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return (x < 0).where(slope * x, x)


@rule("Elu", since=6, widen=True)
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return (x < 0).where(alpha * x.apply("expm1"), x)


@rule("Selu", since=6, widen=True)
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@rule("Celu", widen=True)
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return x.maximum(0) + (alpha * (x / alpha).apply("expm1")).minimum(0)


@rule("ThresholdedRelu", widen=True)
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return (x > alpha).where(x, 0)


@rule("HardSigmoid", since=6, widen=True)
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (alpha * x + beta).minimum(1).maximum(0)


@rule("HardSwish", widen=True)
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@rule("Swish", widen=True)
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return x * sigmoid(alpha * x)


@rule("Mish", widen=True)
def mish(x: Tensor) -> Tensor:
    return x * softplus(x).tanh()


@rule("Softsign", widen=True)
def softsign(x: Tensor) -> Tensor:
    return x / (1 + x.abs())


@rule("Shrink", widen=True)
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    """Integers are compared as doubles, so that an unsigned one is never below `-lambd`."""
    real = x if x.dtype in FLOATS else x.cast(DOUBLE)
    terms, amount = (x, int(bias)) if x.dtype not in FLOATS and bias.is_integer() else (real, bias)
    return (
        (real < -lambd).where(terms + amount, (real > lambd).where(terms - amount, 0)).cast(x.dtype)
    )


@rule("Dropout", since=10)
def dropout(x: Tensor, *, ratio: float) -> list[Tensor]:
    """Passes `x` on. From opset 12, Dropout can be in training mode, and is in `noise.py`."""
    return [x, x.builder.constant(True, BOOL).broadcast(x.shape)]


@rule("Dropout", since=7)
def dropout_with_float_mask(x: Tensor, *, ratio: float) -> list[Tensor]:
    return [x, x.lift(1).broadcast(x.shape)]
