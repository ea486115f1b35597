"""The error function, accurate in float and in double."""

from __future__ import annotations

import functools
import math

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE
from lowering.common.formulas.elementary import polynomial
from lowering.common.formulas.operands import T

# Below the first, erf is its series. Above the second, it is 1.
_ERF_NEAR, _ERF_FAR = 0.75, 6.0


def erf(x: T, magnitude: T, dtype: DataType) -> T:
    terms, degree = (15, 20) if dtype == DOUBLE else (8, 7)
    series = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(terms)]
    near = x * polynomial(x * x, [2 / math.sqrt(math.pi) * each for each in series])
    size = magnitude.minimum(_ERF_FAR)
    far = 1 - (-size * size).exp() * polynomial(_erf_variable(size), _scaled_erfc(degree))
    return (size < _ERF_NEAR).where(near, (x < 0).where(-far, far))


def _erf_variable(x: T) -> T:
    """Maps `_ERF_NEAR` to 1 and `_ERF_FAR` to -1, so that erfc(x) * exp(x * x) is nearly a line."""
    middle, half = _erf_interval()
    return (1 / half) / (x + 2) - middle / half


def _erf_interval() -> tuple[float, float]:
    """Returns the middle and half the width of the range of 1 / (x + 2)."""
    high, low = 1 / (_ERF_NEAR + 2), 1 / (_ERF_FAR + 2)
    return (high + low) / 2, (high - low) / 2


@functools.cache
def _scaled_erfc(degree: int) -> list[float]:
    """Returns the coefficients of erfc(x) * exp(x * x) as a polynomial in `_erf_variable`."""
    middle, half = _erf_interval()

    def exact(variable: float) -> float:
        x = 1 / (middle + half * variable) - 2
        return math.erfc(x) * math.exp(x * x)

    chebyshev = np.polynomial.chebyshev
    return [
        *map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(exact), degree)))
    ]
