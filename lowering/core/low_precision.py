"""Casts to and from the 8-, 6- and 4-bit floats and the 4- and 2-bit integers.

Few back ends have these types, so each element is a byte, converted with integer arithmetic.
A "code" is an element's bit pattern.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import (
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    LOW_PRECISION,
    LOW_PRECISION_FLOATS,
    UINT8,
    finite_range,
)
from lowering.common.errors import Unsupported
from lowering.common.formulas.quantization import half_further

if TYPE_CHECKING:
    from lowering.core.tensor import Tensor

# Only an exponent: no sign, no mantissa and no zero.
_POWER_OF_TWO = DataType.FLOAT8E8M0
_FLOAT_MANTISSA, _FLOAT_BIAS = 23, 127


def converts(source: DataType, dtype: DataType) -> bool:
    """Whether this cast is one for this module."""
    return source != dtype and (source in LOW_PRECISION or dtype in LOW_PRECISION)


def cast(x: Tensor, dtype: DataType, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """As ONNX's Cast, between any two types."""
    if not converts(x.dtype, dtype):
        return x.cast(dtype)
    if x.dtype in LOW_PRECISION:
        return cast(_decoded(x), dtype, saturate, round_mode)
    if dtype == _POWER_OF_TWO:
        code = _power_code(_as_float_for_power(x), saturate, round_mode)
    elif dtype in LOW_PRECISION_FLOATS:
        # Float holds every integer that does not overflow these types, so this rounds only once.
        code = _float_code(x if x.dtype == DOUBLE else x.cast(FLOAT), dtype, saturate)
    else:
        code = _integer_code(x, dtype)
    return code.cast(UINT8).bitcast(dtype)


def _decoded(x: Tensor) -> Tensor:
    """The same values as float, int8 or uint8."""
    if x.dtype not in LOW_PRECISION_FLOATS:
        spare = 8 - x.dtype.bitwidth
        return x.bitcast(DataType.INT8 if x.dtype.is_signed() else UINT8) << spare >> spare
    code = x.bitcast(UINT8).cast(INT32)
    if x.dtype == _POWER_OF_TWO:
        # The least is one of float's subnormals.
        power = (code << _FLOAT_MANTISSA).maximum(1 << _FLOAT_MANTISSA - 1).bitcast(FLOAT)
        return code.eq(_code(math.nan, x.dtype)).where(math.nan, power)
    return _float_value(code, x.dtype)


def _float_value(code: Tensor, dtype: DataType) -> Tensor:
    info, sign = ml_dtypes.finfo(dtype.numpy()), 1 << dtype.bitwidth - 1
    magnitude = code & sign - 1
    rebias = _FLOAT_BIAS + info.minexp - 1 << _FLOAT_MANTISSA
    normal = ((magnitude << _FLOAT_MANTISSA - info.nmant) + rebias).bitcast(FLOAT)
    subnormal = magnitude.cast(FLOAT) * float(info.smallest_subnormal)
    y = (magnitude < 1 << info.nmant).where(subnormal, normal)
    if (greatest := _code(float(info.max), dtype)) < sign - 1:
        y = (magnitude > greatest).where(math.nan, y)
    if np.isinf(np.array(math.inf).astype(dtype.numpy())):
        y = magnitude.eq(_code(math.inf, dtype)).where(math.inf, y)
    y = (code & sign).ne(0).where(-y, y)
    return y if _has_negative_zero(dtype) else code.eq(sign).where(math.nan, y)


def _float_code(x: Tensor, dtype: DataType, saturate: bool) -> Tensor:
    """Round a float or a double to nearest, with ties to even."""
    source, target = ml_dtypes.finfo(x.dtype.numpy()), ml_dtypes.finfo(dtype.numpy())
    is_negative, magnitude = _sign_and_magnitude(x)
    exponent = (magnitude >> source.nmant).maximum(1)
    significand = magnitude - (exponent - 1 << source.nmant)
    above_subnormals = exponent - (target.minexp - source.minexp + 1)
    # A subnormal result keeps fewer bits. Past this limit it keeps none.
    dropped = (source.nmant - target.nmant - above_subnormals.minimum(0)).minimum(source.nmant + 2)
    half = dropped.lift(1) << dropped - 1
    rounded = significand + (half - 1) + (significand >> dropped & 1) >> dropped
    # The leading bit, and any carry out of the mantissa, add to the exponent.
    code = (above_subnormals.maximum(0) << target.nmant) + rounded
    greatest = _code(float(target.max), dtype)
    code = (code > greatest).where(greatest if saturate else _code(math.inf, dtype), code)
    signed = is_negative if _has_negative_zero(dtype) else is_negative & code.ne(0)
    code = signed.where(code | 1 << dtype.bitwidth - 1, code)
    nan = is_negative.where(code.lift(_code(-math.nan, dtype)), _code(math.nan, dtype))
    return x.ne(x).where(nan, code)


def _power_code(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    """ONNX leaves negative numbers undefined. Like its evaluator, this drops the sign."""
    source = ml_dtypes.finfo(x.dtype.numpy())
    unit, nan = 1 << source.nmant, _code(math.nan, _POWER_OF_TWO)
    increments = {"up": unit - 1, "nearest": unit // 2, "down": 0}
    if round_mode not in increments:
        raise Unsupported(f"round_mode '{round_mode}' is not one of ONNX's")
    _, magnitude = _sign_and_magnitude(x)
    # Give the upper half of the subnormals the layout of a normal number.
    magnitude = (magnitude < unit).where(magnitude * 2 - unit, magnitude)
    least = (1 - source.minexp - _FLOAT_BIAS) * unit
    within = magnitude.maximum(least).minimum(least + (nan - 1) * unit)
    code = within - least + increments[round_mode] >> source.nmant
    return (x.ne(x) if saturate else within.ne(magnitude)).where(nan, code)


def _as_float_for_power(x: Tensor) -> Tensor:
    """A float or a double that rounds to the same power of two."""
    if x.dtype.is_integer() and x.dtype.bitwidth == 64:
        # Of the bits that double would round away, keep only whether any is set.
        low = 2**11 - 1
        x = (x < 2**53).where(x, (x | (x & low) + low) >> 11 << 11)
    return x.cast(FLOAT if x.dtype == FLOAT or x.dtype.bitwidth < 32 else DOUBLE)


def _integer_code(x: Tensor, dtype: DataType) -> Tensor:
    if x.dtype.is_floating_point():
        # ONNX leaves a float out of range undefined. Its evaluator and its tests give 0.
        least, greatest = finite_range(dtype)
        wide = x.widened()
        x = half_further(wide, wide.dtype)
        x = ((x > least - 1) & (x < greatest + 1)).where(x, 0).cast(INT32)
    return x.cast(UINT8) & (1 << dtype.bitwidth) - 1


def _sign_and_magnitude(x: Tensor) -> tuple[Tensor, Tensor]:
    bits = x.bitcast(INT64 if x.dtype == DOUBLE else INT32)
    return bits < 0, bits & finite_range(bits.dtype)[1]


def _code(number: float, dtype: DataType) -> int:
    """What ml_dtypes stores. A type without infinity has NaN or its greatest value for that."""
    return int(np.array(number).astype(dtype.numpy()).view(np.uint8))


def _has_negative_zero(dtype: DataType) -> bool:
    """A type without one uses that code for NaN."""
    return _code(-0.0, dtype) != 0
