"""A power of a float or a double, which is exact where the true one fits the type.

exp(y * log(x)) is not: it may give 99.99999 for 10 ** 2, which a cast then truncates. Here the
logarithm and its product with `y` are each a pair of floats, with twice the bits.
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from lowering.common.dtypes import DOUBLE
from lowering.common.formulas.elementary import polynomial
from lowering.core.tensor import Tensor
from lowering.fallbacks.formulas import (
    exact_product,
    exact_sum,
    look_up,
    nearest,
    significand_bits,
)

_LOG_OF_2 = Fraction("0.693147180559945309417232121458176568")
# No float's or double's binary exponent has more.
_EXPONENT_BITS = 12


def power(x: Tensor, y: Tensor) -> Tensor:
    """Raises a base that is not negative to a power."""
    rough = x.log()
    high, low = _logarithm(x, nearest(rough * (1 / math.log(2))))
    # Past this, any base but 1 overflows. The exact product itself would, too.
    limit = 2.0 ** (significand_bits(x) + _EXPONENT_BITS)
    bounded = y.minimum(limit).maximum(-limit)
    product, lost = exact_product(bounded, high)
    is_in_range = product.abs() < _reach(x) * math.log(2)
    # That is false for a base of 0 or infinity, whose pair is of no use.
    is_in_range &= rough.abs() < math.inf
    extreme = (y * rough * math.inf).maximum(0)
    return is_in_range.where(_exponential(product, lost + bounded * low), extreme)


def _logarithm(x: Tensor, exponent: Tensor) -> tuple[Tensor, Tensor]:
    """With m for x / 2**exponent, log(m) is 2 * atanh(s), where s is (m - 1) / (m + 1)."""
    above = _scaled(x, -exponent) - 1
    divisor, divisor_low = exact_sum(x.lift(2), above)
    s = above / divisor
    product, lost = exact_product(s, divisor)
    s_low, square = (above - product - lost - s * divisor_low) / divisor, s * s
    terms = [2 / n for n in range(3, 25 if x.dtype == DOUBLE else 13, 2)]
    tail = s * square * polynomial(square, terms) + 2 * s_low * (1 + square)
    whole, whole_low = _times_log_of_2(exponent)
    high, low = exact_sum(whole, 2 * s)
    return exact_sum(high, low + whole_low + tail)


def _exponential(high: Tensor, low: Tensor) -> Tensor:
    exponent = nearest(high * (1 / math.log(2)))
    whole, whole_low = _times_log_of_2(exponent)
    rest, rest_low = exact_sum(high - whole, low - whole_low)
    terms = [1 / math.factorial(n) for n in range(2, 15 if high.dtype == DOUBLE else 9)]
    tail = rest * rest * polynomial(rest, terms) + rest_low * (1 + rest)
    head, lost = exact_sum(high.lift(1), rest)
    return _scaled(head + (lost + tail), exponent)


def _times_log_of_2(exponent: Tensor) -> tuple[Tensor, Tensor]:
    """Returns `exponent * log(2)` as two terms, of which the first is exact."""
    unit = 2 ** (significand_bits(exponent) - _EXPONENT_BITS)
    high = Fraction(round(_LOG_OF_2 * unit), unit)
    return exponent * float(high), exponent * float(_LOG_OF_2 - high)


def _scaled(x: Tensor, exponent: Tensor) -> Tensor:
    """Returns `x * 2 ** exponent`, in two steps, since the type may not hold that factor."""
    half, most = (exponent * 0.5).floor(), _reach(x) // 2 + 1
    powers = np.exp2([np.arange(-most, most + 1)])
    [first], [second] = (look_up(powers, part + most) for part in (half, exponent - half))
    return x * first * second


def _reach(x: Tensor) -> int:
    """Returns an exponent at which a power of 2 overflows, and its reciprocal rounds to 0."""
    return significand_bits(x) - int(np.finfo(x.dtype.numpy()).minexp) + 1
