"""Elementary functions in terms of exp, log and arithmetic. The series suit float, not double."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lowering.tensor import Tensor

# Above this, 1 is lost beside a square.
_LARGE = 2.0**14


def _round(x: Tensor) -> Tensor:
    low = x.floor()
    is_odd = (low * 0.5).floor().ne(low * 0.5)
    return ((x - low > 0.5) | ((x - low).eq(0.5) & is_odd)).where(x.ceil(), low)


def _log1p(x: Tensor) -> Tensor:
    """The quotient cancels the rounding of the sum."""
    total = 1 + x
    return (total.eq(1) | x.eq(math.inf)).where(x, total.log() * (x / (total - 1)))


def _expm1(x: Tensor) -> Tensor:
    series = polynomial(x, [1 / math.factorial(n) for n in range(1, 9)]) * x
    return (x.abs() < 0.5).where(series, x.exp() - 1)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    total = x.lift(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def odd(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Extend a function of positive numbers by f(-x) = -f(x)."""

    def extended(x: Tensor) -> Tensor:
        y = function(x.abs())
        return x.eq(0).where(x, (x < 0).where(-y, y))

    return extended


@odd
def _atan(x: Tensor) -> Tensor:
    """Brought within tan(π / 8) of zero, where eight terms of the series are enough."""
    is_small, is_large = x < math.sqrt(2) - 1, x > math.sqrt(2) + 1
    t = is_small.where(x, is_large.where(-1 / x, (x - 1) / (x + 1)))
    start = is_small.where(0, is_large.where(x.lift(math.pi / 2), math.pi / 4))
    return start + t * polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(8)])


def half_exp(x: Tensor) -> Tensor:
    """exp(x) / 2, which is finite for longer than exp(x)."""
    root = (x * 0.5).exp()
    return root * 0.5 * root


@odd
def _sinh(x: Tensor) -> Tensor:
    series = polynomial(x * x, [1 / math.factorial(n) for n in range(1, 12, 2)]) * x
    return (x < 1).where(series, half_exp(x) - half_exp(-x))


@odd
def _asinh(x: Tensor) -> Tensor:
    moderate = _log1p(x + x * x / (1 + (1 + x * x).sqrt()))
    return (x > _LARGE).where(x.log() + math.log(2), moderate)


def _acosh(x: Tensor) -> Tensor:
    moderate = _log1p(x - 1 + (x - 1).sqrt() * (x + 1).sqrt())
    return (x > _LARGE).where(x.log() + math.log(2), moderate)


BY_NAME: dict[str, Callable[..., Tensor]] = {
    "acos": lambda x: 2 * _atan(((1 - x) / (1 + x)).sqrt()),
    "acosh": _acosh,
    "asin": lambda x: _atan(x / ((1 - x) * (1 + x)).sqrt()),
    "asinh": _asinh,
    "atan": _atan,
    "atanh": odd(lambda x: 0.5 * _log1p(2 * x / (1 - x))),
    "cosh": lambda x: half_exp(x) + half_exp(-x),
    "expm1": _expm1,
    "log10": lambda x: x.log() * (1 / math.log(10)),
    "log1p": _log1p,
    "round": _round,
    "sinh": _sinh,
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
}
