"""Float primitives, many of which TOSA lacks and which are built here from those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lowering.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16
from lowering.errors import Unsupported
from lowering.tensor import COMPARISONS, Tensor
from lowering.tosa import bits, views
from lowering.tosa.integers import compare
from lowering.tosa.native import native, recall, reduced, remember

_EXACT_OPS = {
    **{name: name for name in ("abs", "add", "ceil", "floor", "mul", "sub")},
    "max": "maximum",
    "min": "minimum",
    "neg": "negate",
}
_FUNCTION_OPS = frozenset({"cos", "erf", "exp", "log", "sin", "tanh"})
# Above this, 1 is lost beside a square.
_LARGE = 2.0**14


def apply(name: str, operands: Sequence[Tensor]) -> Tensor:
    dtype = operands[0].dtype
    if dtype == DOUBLE:
        views.emitter_of(operands[0]).admit(dtype)
    is_basic = name in _EXACT_OPS or name in COMPARISONS
    if dtype != FLOAT and not (dtype == FLOAT16 and is_basic):
        first, *rest = (x.cast(FLOAT) for x in operands)
        y = first.apply(name, *rest)
        return y if y.dtype == BOOL else y.cast(dtype)
    if name in COMPARISONS:
        return compare(name, *operands)
    if name in _EXACT_OPS or name in _FUNCTION_OPS:
        return native(_EXACT_OPS.get(name, name), *operands)
    if name not in _BUILT:
        raise Unsupported(f"{name} is not defined for {dtype.name.lower()}")
    return _BUILT[name](*operands)


def reduce(combine: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The axes stay, with size 1."""
    if combine in ("add", "mul"):
        return reduced("sum" if combine == "add" else "product", x, axes)
    # Upstream's lowering starts from the last finite value, and so never gives this infinity.
    end = -math.inf if combine == "max" else math.inf
    return reduced("all", x.eq(end), axes).where(end, reduced(combine, x, axes))


def reciprocal(x: Tensor) -> Tensor:
    if views.array_of(x) is not None:
        return 1 / x
    found = recall(x, "reciprocal")
    return found[0] if found else native("reciprocal", x)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    """A product with the reciprocal can be off by a unit, which makes floor(21 / 7) 2."""
    inverse = reciprocal(b)
    rough = a * inverse
    if not views.emitter_of(a).is_precise:
        return rough
    return _corrected(rough, _less_product(a, rough, b) * inverse)


def _sqrt(x: Tensor) -> Tensor:
    inverse = native("rsqrt", x)
    rough = remember(native("reciprocal", inverse), "reciprocal", inverse)
    if not views.emitter_of(x).is_precise:
        return rough
    return _corrected(rough, _less_product(x, rough, rough) * inverse * 0.5)


def _corrected(rough: Tensor, correction: Tensor) -> Tensor:
    """Near zero and infinity, the correction is NaN or of no use."""
    return (correction.abs() < rough.abs()).where(rough + correction, rough)


def _less_product(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`x - a * b` with no rounding error, by Dekker's product, given that the two are close."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    return x - product - error


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two floats of 12 bits each that add up to `x`."""
    scaled = x * (2**12 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _round(x: Tensor) -> Tensor:
    low = x.floor()
    is_odd = (low * 0.5).floor().ne(low * 0.5)
    return ((x - low > 0.5) | ((x - low).eq(0.5) & is_odd)).where(x.ceil(), low)


def _pow(x: Tensor, y: Tensor) -> Tensor:
    """POW is undefined for zero, infinity and NaN."""
    is_ordinary = (x > 0) & (x < math.inf) & (y.abs() < math.inf)
    ordinary = native("pow", is_ordinary.where(x, 1), (y.abs() < math.inf).where(y, 1))
    return is_ordinary.where(ordinary, (y * x.log()).exp())


def _log1p(x: Tensor) -> Tensor:
    """The quotient cancels the rounding of the sum."""
    total = 1 + x
    return (total.eq(1) | x.eq(math.inf)).where(x, total.log() * (x / (total - 1)))


def _expm1(x: Tensor) -> Tensor:
    series = _polynomial(x, [1 / math.factorial(n) for n in range(1, 9)]) * x
    return (x.abs() < 0.5).where(series, x.exp() - 1)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    total = x.lift(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _odd(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Extend a function of positive numbers by f(-x) = -f(x)."""

    def extended(x: Tensor) -> Tensor:
        y = function(x.abs())
        return x.eq(0).where(x, (x < 0).where(-y, y))

    return extended


@_odd
def _atan(x: Tensor) -> Tensor:
    """Brought within tan(π / 8) of zero, where eight terms of the series are enough."""
    is_small, is_large = x < math.sqrt(2) - 1, x > math.sqrt(2) + 1
    t = is_small.where(x, is_large.where(-1 / x, (x - 1) / (x + 1)))
    start = is_small.where(0, is_large.where(x.lift(math.pi / 2), math.pi / 4))
    return start + t * _polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(8)])


def _half_exp(x: Tensor) -> Tensor:
    """exp(x) / 2, which is finite for longer than exp(x)."""
    root = (x * 0.5).exp()
    return root * 0.5 * root


@_odd
def _sinh(x: Tensor) -> Tensor:
    series = _polynomial(x * x, [1 / math.factorial(n) for n in range(1, 12, 2)]) * x
    return (x < 1).where(series, _half_exp(x) - _half_exp(-x))


@_odd
def _asinh(x: Tensor) -> Tensor:
    moderate = _log1p(x + x * x / (1 + (1 + x * x).sqrt()))
    return (x > _LARGE).where(x.log() + math.log(2), moderate)


def _acosh(x: Tensor) -> Tensor:
    moderate = _log1p(x - 1 + (x - 1).sqrt() * (x + 1).sqrt())
    return (x > _LARGE).where(x.log() + math.log(2), moderate)


_BUILT: dict[str, Callable[..., Tensor]] = {
    "acos": lambda x: 2 * _atan(((1 - x) / (1 + x)).sqrt()),
    "acosh": _acosh,
    "asin": lambda x: _atan(x / ((1 - x) * (1 + x)).sqrt()),
    "asinh": _asinh,
    "atan": _atan,
    "atanh": _odd(lambda x: 0.5 * _log1p(2 * x / (1 - x))),
    "cosh": lambda x: _half_exp(x) + _half_exp(-x),
    "div": _divide,
    "expm1": _expm1,
    "log10": lambda x: x.log() * (1 / math.log(10)),
    "log1p": _log1p,
    "pow": _pow,
    "rem": bits.remainder,
    "round": _round,
    "sinh": _sinh,
    "sqrt": _sqrt,
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
}
