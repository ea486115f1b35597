"""Piecewise functions as choices, which keep the NaN that a kernel's maximum may lose."""

from __future__ import annotations

import functools

import numpy as np

from lowering.common.dtypes import FLOATS, WIDE_FLOATS, finite_range
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

_by_choice = functools.partial(decomposition, since=9, types=FLOATS, lifts="finite_only")


@_by_choice("Relu", uses="Less Where")
def relu_by_choice(x: Expr) -> Expr:
    return op.Where(x < 0, 0, x)


@_by_choice("Clip", uses="Less Where")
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


@_by_choice("HardSigmoid", uses="Add Less Mul Where", grade=Grade.ROUNDING, widen=True)
def hard_sigmoid_by_choice(x: Expr, *, alpha: float, beta: float) -> Expr:
    return _clamped(x * alpha + beta, x.constant(0), x.constant(1))


@_by_choice("Max Min", uses="Equal Less Where")
def extreme_by_choice(*operands: Expr, op_type: str) -> Expr:
    def chosen(a: Expr, b: Expr) -> Expr:
        a, b = (b, a) if _has_no_nan(a) else (a, b)
        y = op.Where(a < b if op_type == "Max" else b < a, b, a)
        return y if _has_no_nan(b) else op.Where(op.Equal(b, b), y, b)

    return functools.reduce(chosen, operands)


@_by_choice("ThresholdedRelu", uses="Less Where")
def thresholded_relu_by_choice(x: Expr, *, alpha: float) -> Expr:
    return op.Where(op.Less(alpha, x), x, 0)


@_by_choice("Sign", uses="Less Where")
def sign_by_choice(x: Expr) -> Expr:
    return op.Where(x < 0, -1, op.Where(op.Less(0, x), 1, x))


@_by_choice("Shrink", uses="Add Less Sub Where", widen=True)
def shrink_by_choice(x: Expr, *, bias: float, lambd: float) -> Expr:
    return op.Where(x < -lambd, x + bias, op.Where(op.Less(lambd, x), x - bias, 0))


@decomposition("Celu", types=WIDE_FLOATS, uses="Div Exp Less Mul Sub Where", grade=Grade.ROUNDING)
@_by_choice("Celu", uses="Div Exp Less Mul Sub Where", grade=Grade.ROUNDING, widen=True)
def celu_by_choice(x: Expr, *, alpha: float) -> Expr:
    """ONNX's function body is wrong for a negative alpha."""
    return op.Where(x < 0, (op.Exp(x / alpha) - 1) * alpha, x)


def _clamped(x: Expr, low: Expr, high: Expr) -> Expr:
    raised = op.Where(x < low, low, x)
    return op.Where(high < raised, high, raised)


def _has_no_nan(x: Expr) -> bool:
    return x.elements is not None and not np.isnan(x.elements).any()
