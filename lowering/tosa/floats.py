"""Float primitives, many of which TOSA lacks and which are built here from those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from lowering.common.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16
from lowering.common.errors import Unsupported
from lowering.core.tensor import COMPARISONS, Tensor
from lowering.fallbacks import functions
from lowering.fallbacks.formulas import exact_product
from lowering.tosa import bits, views
from lowering.tosa.integers import compare
from lowering.tosa.native import native, recall, reduced, remember

_EXACT_OPS = {
    **{name: name for name in ("abs", "add", "ceil", "floor", "mul", "sub")},
    "max": "maximum",
    "min": "minimum",
    "neg": "negate",
}
_FUNCTION_OPS = frozenset({"erf", "exp", "log", "tanh"})
# Past this or its reciprocal, a divisor is first brought nearer to 1 by that factor.
_EXTREME, _FACTOR = 2.0**96, 2.0**32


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
    if name in ("add", "mul", "sub") and (zero := _beside_zero(name, *operands)) is not None:
        return zero
    if name in _EXACT_OPS or name in _FUNCTION_OPS:
        return native(_EXACT_OPS.get(name, name), *operands)
    if name not in _BUILT:
        raise Unsupported(f"{name} is not defined for {dtype.name.lower()}")
    return _BUILT[name](*operands)


def _beside_zero(name: str, a: Tensor, b: Tensor) -> Tensor | None:
    """Upstream folds x + 0 to x, though x may be -0.0, and x * 0 to 0, though x may be NaN."""
    for x, other in (a, b), (b, a):
        zeros = views.array_of(views.compact(other))
        if zeros is None or zeros.any() or (name == "sub" and other is a):
            continue
        if name == "mul":
            signed = bits.is_negative(x).where(-other, other)
            return (x.abs() < math.inf).where(signed, math.nan)
        keeps_sign = x.builder.constant(np.signbit(zeros) == (name == "add"), BOOL)
        return (x.eq(0) & ~keeps_sign).where(0, x)
    return None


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
    """The reciprocal of a vast divisor is subnormal, and lost. That of a tiny one overflows."""
    if recall(b, "reciprocal"):
        return _quotient(a, b)
    size = views.compact(b).abs()
    factor = (size > _EXTREME).where(1 / _FACTOR, (size < 1 / _EXTREME).where(_FACTOR, b.lift(1)))
    return _quotient(a, b * factor) * factor


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    """A product with the reciprocal can be off by a unit, which makes floor(21 / 7) 2."""
    inverse = reciprocal(b)
    rough = a * inverse
    if not views.emitter_of(a).last_bit.matters:
        return rough
    return _corrected(rough, _less_product(a, rough, b) * inverse)


def _sqrt(x: Tensor) -> Tensor:
    inverse = native("rsqrt", x)
    rough = remember(native("reciprocal", inverse), "reciprocal", inverse)
    if not views.emitter_of(x).last_bit.matters:
        return rough
    return _corrected(rough, _less_product(x, rough, rough) * inverse * 0.5)


def _corrected(rough: Tensor, correction: Tensor) -> Tensor:
    """Near zero and infinity, the correction is NaN or of no use."""
    return (correction.abs() < rough.abs()).where(rough + correction, rough)


def _less_product(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`x - a * b` with no rounding error, given that the two are close."""
    product, lost = exact_product(a, b)
    return x - product - lost


_BUILT: dict[str, Callable[..., Tensor]] = {
    **functions.BY_NAME,
    "div": _divide,
    "rem": bits.remainder,
    "sqrt": _sqrt,
}
