"""The bits of a float, which TOSA does not show, by exact arithmetic."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, INT32, INT64
from lowering.core.tensor import Tensor
from lowering.tosa.native import native
from lowering.tosa.views import array_of, bounds_of, constant

_FRACTION_BITS, _BIAS = 23, 127
_QUIET_NAN, _INFINITY = 0x7FC00000, 0x7F800000
# What int32 has to spare beside a significand.
_SPARE_BITS = 7


def is_negative(x: Tensor) -> Tensor:
    """True for -0.0 too."""
    return (x < 0) | (native("reciprocal", x) < 0)


def from_bits(code: Tensor, dtype: DataType) -> Tensor:
    """The value of an int32 that holds the bits of a `dtype`, as a float."""
    info = ml_dtypes.finfo(dtype.numpy())
    exponent, fraction = code >> info.nmant & 2**info.nexp - 1, code & 2**info.nmant - 1
    significand = exponent.eq(0).where(fraction, fraction + 2**info.nmant).cast(FLOAT)
    finite = significand * 2.0**-info.nmant * _power_of_two(exponent.maximum(1) + info.minexp - 1)
    special = fraction.eq(0).where(math.inf, finite.lift(math.nan))
    y = exponent.eq(2**info.nexp - 1).where(special, finite)
    return (code >> dtype.bitwidth - 1 & 1).eq(1).where(-y, y)


def to_bits(x: Tensor) -> Tensor:
    """A float as int32. Every NaN gives the same bits."""
    significand, exponent = _parts(x)
    code = (exponent + (_BIAS - 1) << _FRACTION_BITS) + significand
    code = x.ne(x).where(_QUIET_NAN, x.abs().eq(math.inf).where(_INFINITY, code))
    return is_negative(x).where(code | -(2**31), code)


def remainder(a: Tensor, b: Tensor) -> Tensor:
    """C's fmod, which is exact however large the quotient: a long division of the significands."""
    (rest, a_exponent), (divisor, b_exponent) = _parts(a), _parts(b)
    divisor, steps = divisor.maximum(1), (a_exponent - b_exponent).maximum(0)
    rest = rest.apply("rem", divisor)
    for done in range(0, bounds_of(steps).high, _SPARE_BITS):
        rest = (rest << (steps - done).maximum(0).minimum(_SPARE_BITS)).apply("rem", divisor)
    y = rest.cast(FLOAT) * 2.0**-_FRACTION_BITS * _power_of_two(b_exponent)
    y = (a.abs() < b.abs()).where(a, (a < 0).where(-y, y))
    return ((a.abs() < math.inf) & (b.abs() > 0)).where(y, math.nan)


def _parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """`|x|` as `significand * 2 ** (exponent - 23)`, by bisection. Infinity and NaN count as 0."""
    size = (x.abs() < math.inf).where(x.abs(), 0)
    exponent = x.builder.constant(1 - _BIAS, INT32)
    for step in (128, 64, 32, 16, 8, 4, 2, 1):
        higher = (exponent + step).minimum(_BIAS)
        exponent = (size >= _power_of_two(higher)).where(higher, exponent)
    # In two steps, as 2 ** -127 is subnormal.
    scaled = size * _power_of_two(-(exponent >> 1)) * _power_of_two((exponent >> 1) - exponent)
    whole = scaled * 2.0**_FRACTION_BITS
    whole = whole.cast(INT32) if array_of(whole) is not None else native("cast", whole, dtype=INT32)
    return whole.within(0, 2 ** (_FRACTION_BITS + 1) - 1), exponent


def _power_of_two(exponent: Tensor) -> Tensor:
    """From a table, since POW need not be exact. Past the normal floats, the last of them."""
    table = constant(exponent, np.exp2(np.arange(1 - _BIAS, _BIAS + 1)).astype(np.float32))
    return table.take(0, (exponent.minimum(_BIAS) + (_BIAS - 1)).cast(INT64))
