"""Elementary functions in terms of exp, log and arithmetic, with no early overflow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lowering.common.formulas.operands import T

# From here on, 1 is lost beside a square, even in double.
_LARGE = 2.0**28


def polynomial(x: T, coefficients: Sequence[float]) -> T:
    """Evaluates a polynomial of degree 1 or more, whose constant term comes first."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def log1p(x: T) -> T:
    """Returns log(1 + x). The quotient cancels the rounding of the sum."""
    total = 1 + x
    corrected = total.log() * (x / (total - 1))
    return total.eq(1).where(x, (x < math.inf).where(corrected, x))


def half_exp(x: T) -> T:
    """Returns exp(x) / 2, which is finite for longer than exp(x)."""
    root = (x * 0.5).exp()
    return root * 0.5 * root


def asinh(magnitude: T, log1p: Callable[[T], T] = log1p) -> T:
    """Returns asinh of a number that is not negative. A caller may have a `log1p` of its own."""
    square = magnitude * magnitude
    return _unless_large(magnitude, log1p(magnitude + square / (1 + (1 + square).sqrt())))


def acosh(x: T, log1p: Callable[[T], T] = log1p) -> T:
    """Returns acosh(x). A caller may have a `log1p` of its own."""
    excess = x - 1
    return _unless_large(x, log1p(excess + excess.sqrt() * (x + 1).sqrt()))


def _unless_large(x: T, moderate: T) -> T:
    """For a large x, whose square may overflow, both inverse functions are log(2x)."""
    return (x < _LARGE).where(moderate, x.log() + math.log(2))
