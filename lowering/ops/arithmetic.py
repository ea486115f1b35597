"""Elementwise arithmetic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping

from lowering.common.dtypes import FLOATS, SIGNED
from lowering.core.registry import rule
from lowering.core.tensor import Tensor, broadcast_shape

# Up to here a float power is a few products, which round little more than pow itself.
_MAX_MULTIPLIED_EXPONENT = 4


def primitives(names: Mapping[str, str], since: int = 1) -> None:
    """Register operators that are one elementwise primitive each."""

    def lower(name: str) -> Callable[..., Tensor]:
        return lambda x, *others: x.apply(name, *others)

    for op_type, name in names.items():
        rule(op_type, since=since)(lower(name))


_FUNCTIONS = """Abs Neg Sqrt Exp Expm1 Log Log1p Erf Floor Ceil Round
    Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"""
primitives({op_type: op_type.lower() for op_type in _FUNCTIONS.split()})
primitives({"Add": "add", "Sub": "sub", "Mul": "mul"}, since=7)


@rule("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@rule("Sign")
def sign(x: Tensor) -> Tensor:
    positive = (x > 0).where(1, x)
    return (x < 0).where(-1, positive) if x.dtype.is_signed() else positive


@rule("Div", since=7)
def div(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype in FLOATS:
        return a / b
    quotient = a / _safe_divisor(b)
    return b.eq(-1).where(-a, quotient) if a.dtype in SIGNED else quotient


@rule("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    rest = a.apply("rem", b if a.dtype in FLOATS else _safe_divisor(b))
    if fmod or not a.dtype.is_signed():
        return rest
    floored = (rest.ne(0) & ((rest < 0) ^ (b < 0))).where(rest + b, rest)
    return (
        rest.eq(0).where((b < 0).where(-0.0, a.lift(0)), floored) if a.dtype in FLOATS else floored
    )


def _safe_divisor(b: Tensor) -> Tensor:
    """Rejects 0 and makes -1 into 1, since the processor traps on the least integer over -1."""
    b.ne(0).require("integer division by zero")
    return b.eq(-1).where(1, b) if b.dtype in SIGNED else b


@rule("Pow", since=7, widen=True)
def power(x: Tensor, exponent: Tensor) -> Tensor:
    fixed = exponent.constant.item() if exponent.constant is not None and exponent.size == 1 else -1
    limit = _MAX_MULTIPLIED_EXPONENT if x.dtype in FLOATS else math.inf
    if 0 <= fixed <= limit and fixed == int(fixed):
        return _multiplied(x, int(fixed)).broadcast(broadcast_shape([x, exponent]))
    return _float_power(x, exponent) if x.dtype in FLOATS else _integer_power(x, exponent)


def _multiplied(x: Tensor, exponent: int) -> Tensor:
    if exponent <= 1:
        return x if exponent else x.lift(1)
    even = _multiplied(x * x, exponent // 2)
    return even * x if exponent % 2 else even


def _float_power(x: Tensor, y: Tensor) -> Tensor:
    """Computes C's pow. IREE's and TOSA's are undefined for a negative base, and for 0 ** 0."""
    magnitude = (y.eq(0) | x.abs().eq(1)).where(1, x.abs().apply("pow", y))
    is_whole = y.floor().eq(y)
    is_odd = is_whole & (y * 0.5).floor().ne(y * 0.5)
    signed = (is_odd & ((x < 0) | (1 / x < 0))).where(-magnitude, magnitude)
    return ((x < 0) & (x > -math.inf) & ~is_whole).where(math.nan, signed)


def _integer_power(x: Tensor, y: Tensor) -> Tensor:
    """Computes an exact power that wraps. A negative exponent gives 0, but for 1 and -1."""
    result, square = x.lift(1), x
    for bit in range(max(y.builder.bounds(y)[1], 1).bit_length()):
        result = (y & (1 << bit)).ne(0).where(result * square, result)
        square = square * square
    return ((y < 0) & x.abs().ne(1)).where(0, result) if x.dtype in SIGNED else result


@rule("Max")
def maximum(*operands: Tensor) -> Tensor:
    return functools.reduce(Tensor.maximum, operands)


@rule("Min")
def minimum(*operands: Tensor) -> Tensor:
    return functools.reduce(Tensor.minimum, operands)


@rule("Sum", widen=True)
def total(*operands: Tensor) -> Tensor:
    return functools.reduce(Tensor.__add__, operands)


@rule("Mean", widen=True)
def mean(*operands: Tensor) -> Tensor:
    return total(*operands) / len(operands)
