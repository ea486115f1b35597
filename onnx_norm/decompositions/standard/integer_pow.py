"""An integer power by repeated squaring, which is exact and wraps."""

from __future__ import annotations

import numpy as np

from lowering.common.dtypes import INT32, INT64, INTEGERS, UINT64, finite_range
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import holds

# Modulo 2**64, powers repeat with this period once the exponent is past 64.
_PERIOD = 2**62


@decomposition(
    "Pow",
    types=INTEGERS,
    uses="Abs Add And Div Equal Less Mod Mul Not Where",
    when=lambda x, exponent: x.dtype == exponent.dtype,
)
def integer_pow(x: Expr, exponent: Expr) -> Expr:
    base, fixed = x.cast(INT32 if holds(INT32, x.dtype) else INT64), exponent.elements
    if fixed is not None and fixed.ndim == 0 and fixed > 0:
        return _fixed_power(base, int(fixed)).cast(x.dtype)
    return _any_power(base, exponent).cast(x.dtype)


def signed_exponent(exponent: Expr) -> Expr:
    """A uint64 as an int64 that gives the same powers. A cast would make a large one negative."""
    wrapped = exponent.cast(INT64)
    congruent = op.Mod(wrapped, _PERIOD) + _PERIOD
    return op.Where(wrapped < 0, congruent, wrapped)


def _fixed_power(x: Expr, exponent: int) -> Expr:
    if exponent == 1:
        return x
    even = _fixed_power(x * x, exponent // 2)
    return even * x if exponent % 2 else even


def _any_power(x: Expr, exponent: Expr) -> Expr:
    zero, one, two = map(x.constant, range(3))
    dtype = exponent.dtype
    signed = signed_exponent(exponent) if dtype == UINT64 else exponent.cast(x.dtype)
    rest, square, result = signed, x, one
    for bit in range(min(int(finite_range(dtype)[1]).bit_length(), 63)):
        square = _squared(square) if bit else x
        half = rest / two
        result = op.Where(op.Equal(half + half, rest), result, result * square if bit else x)
        rest = half
    if not dtype.is_signed():
        return result
    # A negative exponent gives a fraction, which truncates to 0, unless the base is 1 or -1.
    return op.Where((signed < zero) & ~op.Equal(abs(x), one), zero, result)


def _squared(x: Expr) -> Expr:
    """A consumer's constant folding may stop at an overflow."""
    fixed = x.elements
    return x * x if fixed is None else x.constant(np.multiply(fixed, fixed))
