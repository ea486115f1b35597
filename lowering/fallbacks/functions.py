"""Elementary functions in terms of exp, log and arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE, FLOATS
from lowering.common.formulas import elementary
from lowering.common.formulas.elementary import polynomial
from lowering.common.formulas.erf import erf
from lowering.core.tensor import Tensor
from lowering.fallbacks import circular
from lowering.fallbacks.formulas import odd
from lowering.fallbacks.power import power

# IREE expands these in ways that overflow or cancel: sin(3e9) is -2.6e14, asinh(-1e4) is -inf.
_UNSAFE = frozenset({"acosh", "asinh", "atanh", "cosh", "pow", "sinh"})
_UNSAFE_IN_FLOAT = _UNSAFE | {"atan", "cos", "sin", "tan"}
_UNSAFE_IN_DOUBLE = _UNSAFE | {"erf", "expm1", "log1p"}


def is_unsafe(name: str, dtype: DataType) -> bool:
    """Returns whether a dialect's own op for this function cannot be trusted."""
    return dtype in FLOATS and name in (_UNSAFE_IN_DOUBLE if dtype == DOUBLE else _UNSAFE_IN_FLOAT)


def written_out(name: str, operands: Sequence[Tensor]) -> Tensor:
    return BY_NAME[name](*(x.widened() for x in operands)).cast(operands[0].dtype)


def _round(x: Tensor) -> Tensor:
    low = x.floor()
    is_odd = (low * 0.5).floor().ne(low * 0.5)
    return ((x - low > 0.5) | ((x - low).eq(0.5) & is_odd)).where(x.ceil(), low)


def _any_log1p(x: Tensor) -> Tensor:
    """Returns the dialect's own log1p where it has one that can be trusted."""
    return x.apply("log1p")


def _expm1(x: Tensor) -> Tensor:
    terms = [1 / math.factorial(n) for n in range(1, 16 if x.dtype == DOUBLE else 9)]
    return (x.abs() < 0.5).where(polynomial(x, terms) * x, x.exp() - 1)


@odd
def _atan(x: Tensor) -> Tensor:
    """Brings x within tan(π / 8) of zero, where eight terms of the series suffice for float."""
    is_small, is_large = x < math.sqrt(2) - 1, x > math.sqrt(2) + 1
    t = is_small.where(x, is_large.where(-1 / x, (x - 1) / (x + 1)))
    start = is_small.where(0, is_large.where(x.lift(math.pi / 2), math.pi / 4))
    return start + t * polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(8)])


@odd
def _sinh(x: Tensor) -> Tensor:
    grown = x.apply("expm1")
    return (x < 20).where(0.5 * (grown + grown / (grown + 1)), elementary.half_exp(x))


def _cosh(x: Tensor) -> Tensor:
    """Takes a plain exp where that is safe, since it rounds less."""
    half = (x.abs() < 20).where(x.abs().exp() * 0.5, elementary.half_exp(x.abs()))
    return half + 0.25 / half


BY_NAME: dict[str, Callable[..., Tensor]] = {
    "acos": lambda x: 2 * _atan(((1 - x) / (1 + x)).sqrt()),
    "acosh": lambda x: elementary.acosh(x, _any_log1p),
    "asin": lambda x: _atan(x / ((1 - x) * (1 + x)).sqrt()),
    "asinh": odd(lambda x: elementary.asinh(x, _any_log1p)),
    "atan": _atan,
    "atanh": odd(lambda x: 0.5 * _any_log1p(2 * x / (1 - x))),
    "cos": circular.cos,
    "cosh": _cosh,
    "erf": lambda x: erf(x, x.abs(), x.dtype),
    "expm1": _expm1,
    "log10": lambda x: x.log() * (1 / math.log(10)),
    "log1p": elementary.log1p,
    "pow": power,
    "round": _round,
    "sin": circular.sin,
    "sinh": _sinh,
    "tan": circular.tan,
}
