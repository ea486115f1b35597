"""Activation functions."""

from __future__ import annotations

import math

from lowering.common.dtypes import INT64, INTEGERS, SIGNED, WIDE_FLOATS, finite_range
from lowering.common.formulas import activations
from lowering.common.formulas.elementary import log1p
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard._faults import by_choice, finite_guard
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Sigmoid", types=WIDE_FLOATS, uses="Add Div Exp Neg", grade=Grade.ROUNDING)
def sigmoid(x: Expr) -> Expr:
    return activations.sigmoid(x)


@decomposition(
    "Softplus",
    types=WIDE_FLOATS,
    uses="Abs Add Div Equal Exp Less Log Mul Neg Relu Sub Where",
    grade=Grade.ROUNDING,
)
def softplus(x: Expr) -> Expr:
    """Computes log(1 + exp(x)) without the overflow of ONNX's function body."""
    return op.Relu(x) + log1p(op.Exp(-abs(x)))


@decomposition("Hardmax", since=13, types=WIDE_FLOATS, uses="ArgMax CumSum Equal Expand Shape")
def hardmax(x: Expr, *, axis: int) -> Expr:
    """Gives 1 where ArgMax points. Before opset 13, Hardmax works on flattened rows."""
    ones = op.Expand(x.constant(1, INT64), op.Shape(x))
    positions = op.CumSum(ones, axis, exclusive=1)
    return op.Equal(positions, op.ArgMax(x, axis=axis)).cast(x.dtype)


@decomposition("Relu", types=SIGNED, uses="Max")
def relu(x: Expr) -> Expr:
    return op.Max(x, 0)


@decomposition("PRelu", types=[*SIGNED, *WIDE_FLOATS], uses="Less Mul Where")
def prelu(x: Expr, slope: Expr) -> Expr:
    return op.Where(x < 0, x * slope, x)


@decomposition("Clip", since=12, types=INTEGERS, uses="Max Min")
def clip(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    raised = x if low is None else op.Max(x, low)
    return raised if high is None else op.Min(raised, high)


def _is_whole(x: Expr, *, bias: float, lambd: float) -> bool:
    return bias.is_integer() and 0 <= lambd <= finite_range(x.dtype)[1]


@decomposition("Shrink", types=INTEGERS, uses="Add Greater Less Sub Where", when=_is_whole)
def shrink(x: Expr, *, bias: float, lambd: float) -> Expr:
    amount, rest = x.constant(int(bias)), x.constant(0)
    if x.dtype.is_signed():
        rest = op.Where(x < -int(lambd), x + amount, rest)
    return op.Where(x > int(lambd), x - amount, rest)


@by_choice("Relu", uses="Less Where")
def relu_by_choice(x: Expr) -> Expr:
    return op.Where(x < 0, 0, x)


@by_choice("Clip", uses="Less Where")
def clip_by_choice(
    x: Expr, low: Expr | None = None, high: Expr | None = None, **bounds: float
) -> Expr:
    """A missing bound is the end of the finite range. Before opset 11, bounds are attributes."""
    least, greatest = finite_range(x.dtype)
    return _clamped(
        x,
        x.constant(bounds.get("min", least)) if low is None else low,
        x.constant(bounds.get("max", greatest)) if high is None else high,
    )


@by_choice("HardSigmoid", uses="Add Less Mul Where", grade=Grade.ROUNDING, widen=True)
def hard_sigmoid_by_choice(x: Expr, *, alpha: float, beta: float) -> Expr:
    return _clamped(x * alpha + beta, x.constant(0), x.constant(1))


@by_choice("ThresholdedRelu", uses="Less Where")
def thresholded_relu_by_choice(x: Expr, *, alpha: float) -> Expr:
    return op.Where(op.Less(alpha, x), x, 0)


@by_choice("Shrink", uses="Add Less Sub Where", widen=True)
def shrink_by_choice(x: Expr, *, bias: float, lambd: float) -> Expr:
    return op.Where(x < -lambd, x + bias, op.Where(op.Less(lambd, x), x - bias, 0))


@decomposition("Celu", types=WIDE_FLOATS, uses="Div Exp Less Mul Sub Where", grade=Grade.ROUNDING)
@by_choice("Celu", uses="Div Exp Less Mul Sub Where", grade=Grade.ROUNDING, widen=True)
def celu_by_choice(x: Expr, *, alpha: float) -> Expr:
    """ONNX's function body is wrong for a negative alpha."""
    return op.Where(x < 0, (op.Exp(x / alpha) - 1) * alpha, x)


def _clamped(x: Expr, low: Expr, high: Expr) -> Expr:
    raised = op.Where(x < low, low, x)
    return op.Where(high < raised, high, raised)


# From here on, Gelu(x) rounds to x, even in double.
_LINEAR_FROM = 10


@finite_guard("Gelu", uses="Gelu Less Where")
def guarded_gelu(x: Expr, **approximate: str) -> Expr:
    return op.Where(x < _LINEAR_FROM, op.Gelu(x, **approximate), x)


@finite_guard("Softmax", uses="Div ReduceSum Softmax", when=lambda x: x.rank > 0, widen=True)
def guarded_softmax(x: Expr, *, axis: int, site: Site) -> Expr:
    """A row that should be NaN comes out as zeros, or with some NaN. Any other sums to 1."""
    y = op.Softmax(x, axis=axis)
    return y / op.ReduceSum(y, axes=_row_axes(x, axis, site))


@finite_guard(
    "LogSoftmax", uses="Less LogSoftmax ReduceSum Where", when=lambda x: x.rank > 0, widen=True
)
def guarded_log_softmax(x: Expr, *, axis: int, site: Site) -> Expr:
    """A row that should be NaN comes out with nothing finite in it."""
    y = op.LogSoftmax(x, axis=axis)
    finite = op.ReduceSum(op.Less(-math.inf, y).cast(y.dtype), axes=_row_axes(x, axis, site))
    return op.Where(finite < 1, math.nan, y)


@decomposition(
    "LogSoftmax",
    types=WIDE_FLOATS,
    uses="Exp Log ReduceMax ReduceSum Sub",
    grade=Grade.ROUNDING,
    when=lambda x: x.rank > 0,
)
def log_softmax(x: Expr, *, axis: int, site: Site) -> Expr:
    """Before opset 13 it takes all axes from `axis` on, and has no function body."""
    axes = _row_axes(x, axis, site)
    shifted = x - op.ReduceMax(x, axes=axes)
    return shifted - op.Log(op.ReduceSum(op.Exp(shifted), axes=axes))


def _row_axes(x: Expr, axis: int, site: Site) -> list[int]:
    first = axis % x.rank
    return [first] if site.context.opset >= 13 else [*range(first, x.rank)]
