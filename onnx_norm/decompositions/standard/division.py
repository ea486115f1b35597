"""Quotients and remainders."""

from __future__ import annotations

import math

from lowering.common.dtypes import FLOAT, FLOATS_16, INT32, INT64, SIGNED, UINT64, WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, loop, op


@decomposition("Reciprocal", types=WIDE_FLOATS, uses="Div")
def reciprocal(x: Expr) -> Expr:
    return 1 / x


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
    """Serves a consumer that multiplies by the reciprocal, and so makes 41 / 41 < 1.

    Dekker's product gives the remainder exactly. Where that overflows, the guess stands.
    """
    guess = x / y
    (a, a_low), (b, b_low) = halves(guess), halves(y)
    correction = (x - a * b - a * b_low - a_low * b - a_low * b_low) / y
    return op.Where(abs(correction) < math.inf, guess + correction, guess)


def halves(x: Expr) -> tuple[Expr, Expr]:
    """Returns two floats of 12 bits whose sum is x: Veltkamp's split, scaled not to overflow."""
    small = x * (1 / _HALF)
    total = x + small
    high = (total - (total - small)) * _HALF
    return high, x - high


@decomposition(
    "Div", since=12, types=[INT32], uses="Add Div Greater Less Max Min Mul Not Sub Where Xor"
)
def exact_div(x: Expr, y: Expr) -> Expr:
    """Divides int32 in float, and corrects the quotient by its remainder.

    The magnitudes are negative, as the least int32 has no positive one.
    """
    a, b = op.Where(x < 0, x, 0 - x), op.Where(y < 0, y, 0 - y)
    # A little short, so that the remainder keeps its sign and does not overflow.
    quotient = _short_quotient(a, b)
    quotient = quotient + _short_quotient(a - quotient * b, b)
    quotient = quotient + (~(a - quotient * b > b)).cast(INT32)
    quotient = op.Where(op.Xor(x < 0, y < 0), 0 - quotient, quotient)
    if y.elements is None or (y.elements < 1).any():
        return quotient
    # These bounds change nothing. They let the range of a size that is divided still be proved.
    return op.Max(op.Min(quotient, op.Max(x, 0)), op.Min(x, 0))


def _short_quotient(a: Expr, b: Expr) -> Expr:
    return (a.cast(FLOAT) / b.cast(FLOAT) * (1 - 2.0**-20)).cast(INT32)


@decomposition("Div", types=[UINT64], uses="Add BitShift Div Less Mul Not Sub Where")
def unsigned_div(x: Expr, y: Expr) -> Expr:
    """Divides uint64 in int64.

    Half the dividend fits, and twice its quotient is at most one short.
    """
    half, signed = op.BitShift(x, 1, direction="RIGHT"), y.cast(INT64)
    is_huge = signed < 0
    divisor = op.Where(is_huge, 2**63 - 1, signed)
    guess = op.Where(is_huge, 0, half.cast(INT64) / divisor * 2).cast(UINT64)
    is_short = ~(x - guess * y < y)
    return guess + is_short.cast(UINT64)


@decomposition("Mod", types=SIGNED, uses="Add And Div Equal Less Mul Not Sub Where Xor")
def signed_mod(x: Expr, y: Expr, *, fmod: int) -> Expr:
    """x - (x / y) y has the sign of x. Without `fmod`, the result has that of y."""
    divisor = op.Where(op.Equal(y, -1), 1, y)  # The least integer over -1 would overflow.
    rest = x - x / divisor * divisor
    if fmod:
        return rest
    return op.Where(op.Xor(rest < 0, y < 0) & ~op.Equal(rest, 0), rest + y, rest)


@decomposition("Mod", types=[UINT64], uses="Div Mul Sub")
def unsigned_mod(x: Expr, y: Expr, *, fmod: int) -> Expr:
    """With no signs, `fmod` makes no difference."""
    return x - x / y * y


# A step for each exponent of double, on the way up and on the way down.
_MOST_STEPS = 2 * 2100


@decomposition(
    "Mod",
    since=11,
    types=WIDE_FLOATS,
    uses="Abs Add And Less Loop Mul Neg Not ReduceSum Sub Where",
    fixed={"fmod": 1},
)
def float_mod(x: Expr, y: Expr) -> Expr:
    """Takes the remainder of floats by long division, in which each subtraction is exact."""
    divisor = abs(y)
    dividend = op.Where((abs(x) < math.inf) & op.Less(0, divisor), abs(x), math.nan)

    def step(iteration: Expr, rest: Expr, multiple: Expr) -> list[Expr]:
        """The divisor's multiple doubles until it reaches half of the rest, and then halves."""
        grows, half = multiple + multiple < rest, multiple * 0.5
        lower = op.Where(half < divisor, divisor, half)
        return [
            op.Where(~grows & ~(rest < multiple), rest - multiple, rest),
            op.Where(grows, multiple + multiple, lower),
        ]

    def is_done(rest: Expr, multiple: Expr) -> Expr:
        is_left = op.Less(0, rest) & ~(rest < divisor)
        return op.ReduceSum(is_left.cast(FLOAT), keepdims=0) < 1

    start = [dividend, dividend * 0 + divisor]
    rest, _ = loop(x.index(_MOST_STEPS), start, step, is_done=is_done)
    return op.Where(x < 0, -rest, rest)
