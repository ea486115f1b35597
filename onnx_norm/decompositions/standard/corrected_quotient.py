"""A float quotient, for a consumer that multiplies by the reciprocal and so makes 41 / 41 < 1."""

from __future__ import annotations

import math

from lowering.common.dtypes import FLOAT, FLOATS_16
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op

# Float has 24 bits.
_HALF = 2**12


@decomposition(
    "Div",
    since=9,
    types=[FLOAT, *FLOATS_16],
    uses="Abs Add Div Less Mul Sub Where",
    lifts="rounded-quotient",
    guards=True,
    widen=True,
)
def corrected_quotient(x: Expr, y: Expr) -> Expr:
    """Dekker's product gives the remainder exactly. Where that overflows, the guess stands."""
    guess = x / y
    (a, a_low), (b, b_low) = halves(guess), halves(y)
    correction = (x - a * b - a * b_low - a_low * b - a_low * b_low) / y
    return op.Where(abs(correction) < math.inf, guess + correction, guess)


def halves(x: Expr) -> tuple[Expr, Expr]:
    """Two floats of 12 bits each, whose sum is x: Veltkamp's split, scaled down not to overflow."""
    small = x * (1 / _HALF)
    total = x + small
    high = (total - (total - small)) * _HALF
    return high, x - high
