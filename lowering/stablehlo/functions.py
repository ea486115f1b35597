"""The functions that StableHLO leaves to CHLO, accurate in float and in double."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from lowering.common.dtypes import DOUBLE
from lowering.fallbacks import functions as fallbacks
from lowering.fallbacks.functions import half_exp, odd, polynomial
from lowering.tensor import Tensor

# Above this, 1 is lost beside a square, even in double.
_LARGE = 2.0**28
# Below the first, erf is its series. Above the second, it is 1.
_ERF_NEAR, _ERF_FAR = 0.75, 6.0


def _leg(x: Tensor) -> Tensor:
    """Of a right triangle with a hypotenuse of 1, whose other leg is `x`."""
    return ((1 - x) * (1 + x)).sqrt()


@odd
def _sinh(x: Tensor) -> Tensor:
    grown = x.apply("expm1")
    return (x < 20).where(0.5 * (grown + grown / (grown + 1)), half_exp(x))


@odd
def _asinh(x: Tensor) -> Tensor:
    moderate = (x + x * x / (1 + (1 + x * x).sqrt())).apply("log1p")
    return (x > _LARGE).where(x.log() + math.log(2), moderate)


def _acosh(x: Tensor) -> Tensor:
    moderate = (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).apply("log1p")
    return (x > _LARGE).where(x.log() + math.log(2), moderate)


def _erf(x: Tensor) -> Tensor:
    terms, degree = (15, 20) if x.dtype == DOUBLE else (8, 7)
    series = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(terms)]
    near = x * polynomial(x * x, [2 / math.sqrt(math.pi) * each for each in series])
    size = x.abs().minimum(_ERF_FAR)
    far = 1 - (-size * size).exp() * polynomial(_erf_variable(size), _scaled_erfc(degree))
    return (size < _ERF_NEAR).where(near, (x < 0).where(-far, far))


def _erf_variable(x: Tensor) -> Tensor:
    """From 1 at `_ERF_NEAR` to -1 at `_ERF_FAR`. In it, erfc(x) * exp(x * x) is nearly a line."""
    middle, half = _erf_interval()
    return (1 / half) / (x + 2) - middle / half


def _erf_interval() -> tuple[float, float]:
    """The middle and half the width of the range of 1 / (x + 2)."""
    high, low = 1 / (_ERF_NEAR + 2), 1 / (_ERF_FAR + 2)
    return (high + low) / 2, (high - low) / 2


@functools.cache
def _scaled_erfc(degree: int) -> list[float]:
    """The coefficients of erfc(x) * exp(x * x) in that variable, by Chebyshev interpolation."""
    middle, half = _erf_interval()

    def exact(variable: float) -> float:
        x = 1 / (middle + half * variable) - 2
        return math.erfc(x) * math.exp(x * x)

    chebyshev = np.polynomial.chebyshev
    return [
        *map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(exact), degree)))
    ]


BY_NAME: dict[str, Callable[[Tensor], Tensor]] = {
    "acos": lambda x: _leg(x).apply("atan2", x),
    "acosh": _acosh,
    "asin": lambda x: x.apply("atan2", _leg(x)),
    "asinh": _asinh,
    "atan": lambda x: x.apply("atan2", 1),
    "atanh": odd(lambda x: 0.5 * (2 * x / (1 - x)).apply("log1p")),
    "cosh": fallbacks.BY_NAME["cosh"],
    "erf": _erf,
    "log10": fallbacks.BY_NAME["log10"],
    "sinh": _sinh,
}
