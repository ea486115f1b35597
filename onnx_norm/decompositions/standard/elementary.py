"""Exponentials, logarithms, and the circular and hyperbolic functions."""

from __future__ import annotations

import functools
import math
from typing import Any

from lowering.common.dtypes import DOUBLE, FLOAT, FLOAT16, FLOATS, INTEGERS, WIDE_FLOATS
from lowering.common.formulas import elementary
from lowering.common.formulas.erf import erf
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._faults import finite_guard
from onnx_norm.decompositions.standard.division import halves
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import holds


@finite_guard("Exp", uses="Abs Exp Less Mul Where", widen=True)
def guarded_exp(x: Expr) -> Expr:
    """Squares exp(x / 2), since a kernel that clamps its operand also overflows early."""
    root = op.Exp(x * 0.5)
    return op.Where(abs(x) < math.inf, root * root, op.Where(x < 0, 0, x))


@decomposition("Expm1", types=FLOATS, uses="Add Exp Mul Tanh", grade=Grade.ROUNDING, widen=True)
def expm1(x: Expr) -> Expr:
    """exp(x) - 1 = tanh(x / 2) (exp(x) + 1), which does not cancel near 0."""
    return op.Tanh(x * 0.5) * (op.Exp(x) + 1)


@decomposition(
    "Log1p",
    types=FLOATS,
    widen=True,
    uses="Add Div Equal Less Log Mul Sub Where",
    grade=Grade.ROUNDING,
)
def log1p(x: Expr) -> Expr:
    return elementary.log1p(x)


@decomposition(
    "Erf",
    types=[DOUBLE],
    uses="Abs Add Div Equal Exp Less Min Mul Neg Sub Where",
    grade=Grade.ROUNDING,
)
def erf_by_series(x: Expr) -> Expr:
    """About 85 elementwise nodes. A NaN is left to the series, which keeps it."""
    return erf(x, x.eq(x).where(abs(x), 0), DOUBLE)


@decomposition("Cosh", types=WIDE_FLOATS, uses="Abs Add Div Exp Mul", grade=Grade.ROUNDING)
def cosh(x: Expr) -> Expr:
    half = elementary.half_exp(abs(x))
    return half + 0.25 / half


@decomposition("Sinh", types=WIDE_FLOATS, uses="Abs Add Div Exp Mul Tanh", grade=Grade.ROUNDING)
def sinh(x: Expr) -> Expr:
    """sinh(x) = tanh(x) cosh(x), which does not cancel near 0."""
    return op.Tanh(x) * cosh(x)


_inverse = functools.partial(decomposition, since=11, types=WIDE_FLOATS, grade=Grade.ROUNDING)


@_inverse("Asinh", uses="Abs Add Div Equal Less Log Mul Neg Sqrt Sub Where")
def asinh(x: Expr) -> Expr:
    y = elementary.asinh(abs(x))
    return op.Where(x < 0, -y, y)


@_inverse("Acosh", uses="Abs Add Div Equal Less Log Mul Sqrt Sub Where")
def acosh(x: Expr) -> Expr:
    return elementary.acosh(x)


@decomposition("Tan", types=WIDE_FLOATS, uses="Cos Div Sin", grade=Grade.ROUNDING)
def tan(x: Expr) -> Expr:
    return op.Sin(x) / op.Cos(x)


# 1 / 2π in base 2¹², to as many places as the greatest float needs.
_TURNS = (651, 3680, 3513, 913, 84, 2687, 157, 1524, 2004, 3383, 1795, 1752, 2646)
# This factor keeps the last digits from underflowing.
_SHIFT = 2.0**32
_LARGE_ANGLE = 2**10


@decomposition(
    "Cos Sin Tan",
    since=11,
    types=[FLOAT, FLOAT16],
    uses="Abs Add Floor Less Mul ReduceSum Sub Unsqueeze Where",
    lifts="large-angles",
    guards=True,
    widen=True,
    grade=Grade.ROUNDING,
)
def reduced_angle(x: Expr, *, op_type: str) -> Expr:
    """Takes the whole turns off a large angle, as Payne and Hanek do.

    Each product is of two numbers of 12 bits, so its fraction is exact.
    """
    digits = x.constant([n * _SHIFT / 2 ** (12 * place) for place, n in enumerate(_TURNS, 1)])
    high, low = (_fraction(half * digits) for half in halves((x * (1 / _SHIFT)).unsqueeze(-1)))
    turns = _fraction(op.ReduceSum(high + low, axes=[-1], keepdims=0))
    return op[op_type](op.Where(abs(x) < _LARGE_ANGLE, x, turns * math.tau))


def _fraction(x: Expr) -> Expr:
    return x - op.Floor(x + 0.5)


_EXACT_IN_DOUBLE = [dtype for dtype in INTEGERS if holds(DOUBLE, dtype)]


@decomposition("Erf", types=INTEGERS, uses="Erf", grade=Grade.ROUNDING)
@decomposition("ReduceL2", types=INTEGERS, uses="ReduceL2", grade=Grade.ROUNDING)
@decomposition("ReduceLogSum", types=INTEGERS, uses="ReduceLogSum", grade=Grade.ROUNDING)
@decomposition("ReduceLogSumExp", types=INTEGERS, uses="ReduceLogSumExp", grade=Grade.ROUNDING)
@decomposition("Shrink", types=_EXACT_IN_DOUBLE, uses="Shrink", grade=Grade.ROUNDING)
def through_float(x: Expr, *axes: Expr, op_type: str, **attributes: Any) -> Expr:
    """ONNX itself defines a real function of integers by a cast to a float and back."""
    # ONNX Runtime's Shrink adds its bias in float.
    is_enough = op_type == "Erf" or (op_type == "Shrink" and holds(FLOAT, x.dtype))
    real = x.cast(FLOAT if is_enough else DOUBLE)
    return op[op_type](real, *axes, **attributes).cast(x.dtype)
