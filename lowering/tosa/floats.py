"""Float primitives, many of which TOSA lacks and which are built here from those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lowering.common.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16
from lowering.errors import Unsupported
from lowering.fallbacks import functions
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


def _pow(x: Tensor, y: Tensor) -> Tensor:
    """POW is undefined for zero, infinity and NaN."""
    is_ordinary = (x > 0) & (x < math.inf) & (y.abs() < math.inf)
    ordinary = native("pow", is_ordinary.where(x, 1), (y.abs() < math.inf).where(y, 1))
    return is_ordinary.where(ordinary, (y * x.log()).exp())


_BUILT: dict[str, Callable[..., Tensor]] = {
    **functions.BY_NAME,
    "div": _divide,
    "pow": _pow,
    "rem": bits.remainder,
    "sqrt": _sqrt,
}
