"""Sine, cosine and tangent of a float, accurate however large the angle.

The angle is reduced by Payne and Hanek's method, in float arithmetic alone: its significand is
multiplied by just those bits of 2 / π that can change the fraction of a turn.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from lowering.common.dtypes import Array
from lowering.common.formulas.elementary import polynomial
from lowering.core.tensor import Tensor
from lowering.fallbacks.formulas import look_up, nearest, odd

_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163ABDEBBC561  # Over 2**256.
# Below this, an angle is left as it is.
_SMALL = 0.75
_EXPONENTS = range(-1, 128)
# The significand is split in two at this bit. Either part times a digit is exact.
_SPLIT = 13
# The width of each digit of 2 / π. The last one's product need not be exact.
_DIGIT_BITS = (10, 10, 10, 10, 24)


@odd
def sin(x: Tensor) -> Tensor:
    return _sine(*_reduced(x))


def cos(x: Tensor) -> Tensor:
    quadrant, rest = _reduced(x.abs())
    return _sine(quadrant + 1, rest)


@odd
def tan(x: Tensor) -> Tensor:
    quadrant, rest = _reduced(x)
    return _sine(quadrant, rest) / _sine(quadrant + 1, rest)


def _sine(quadrant: Tensor, rest: Tensor) -> Tensor:
    """Returns the sine of `quadrant * π / 2 + rest`."""
    square = rest * rest
    terms = [(-1) ** (n // 2) / math.factorial(n) for n in range(11)]
    sine = rest + rest * square * polynomial(square, terms[3::2])
    y = _modulo(quadrant, 2).eq(0).where(sine, polynomial(square, terms[::2]))
    return (_modulo(quadrant, 4) < 2).where(y, -y)


def _reduced(x: Tensor) -> tuple[Tensor, Tensor]:
    """Splits an angle that is not negative into quarter turns and a rest of at most π / 4."""
    # It may be one too low, so that the significand is whole whatever the logarithm's error.
    exponent = (x.log() * (1 / math.log(2)) - 0.5).floor()
    scale, *digits = look_up(_table(), exponent - _EXPONENTS.start)
    significand = x * scale
    high = (significand * 2.0**-_SPLIT).floor()
    low = significand - high * 2**_SPLIT
    first, second, *others = (
        high * a + low * b for a, b in zip(digits[::2], digits[1::2], strict=True)
    )
    head = _modulo(first, 4) + second  # Exact.
    quadrant = nearest(head + others[0])
    rest = sum(others, head - quadrant) * (math.pi / 2)
    return (x < _SMALL).where(0, quadrant), (x < _SMALL).where(x, rest)


def _modulo(x: Tensor, power_of_two: int) -> Tensor:
    return x - (x * (1 / power_of_two)).floor() * power_of_two


@functools.cache
def _table() -> Array:
    """Returns, by exponent, what makes the significand whole, then each digit for its two parts."""
    rows = []
    for exponent in _EXPONENTS:
        unit = exponent - np.finfo(np.float32).nmant
        digits = zip(_digits(unit + _SPLIT), _digits(unit), strict=True)
        rows.append([2.0**-unit, *(digit for pair in digits for digit in pair)])
    return np.array(rows).T


def _digits(exponent: int) -> list[float]:
    """Returns digits that add up to the quarter turns in an angle of `2 ** exponent`, modulo 4."""
    digits, place = [], 2
    for width in _DIGIT_BITS:
        place -= width
        digits.append(math.ldexp((_TWO_OVER_PI >> 256 - exponent + place) % 2**width, place))
    return digits
