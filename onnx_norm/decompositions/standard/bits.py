"""BitCast, and the shifts of signed integers, for the opsets that lack them."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    LOW_PRECISION,
    LOW_PRECISION_FLOATS,
    SIGNED,
    STANDARD,
    UNSIGNED,
    Array,
)
from onnx_norm.decompositions._floats import float_of_bits, is_negative, leading_power
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.exact_casts import cast_exactly
from onnx_norm.rewriter.expr import Expr, op

_NUMBERS = (*STANDARD, *LOW_PRECISION)
_USES = "Abs Add BitwiseAnd Div Equal Gather Greater Less Log Mul Sub Where"


def _values(dtype: DataType) -> Array:
    """Returns the value of each code of a low-precision type."""
    return np.arange(2**dtype.bitwidth, dtype=np.uint8).view(dtype.numpy()).astype(np.float32)


def _has_many_nans(dtype: DataType) -> bool:
    if dtype in LOW_PRECISION:
        return bool(np.isnan(_values(dtype)).sum() > 1)
    return dtype.is_floating_point()


def _has_equal_widths(x: Expr, *, to: int) -> bool:
    return to in _NUMBERS and DataType(to).bitwidth == x.dtype.bitwidth


@decomposition(
    "BitCast",
    types=[dtype for dtype in _NUMBERS if not _has_many_nans(dtype)],
    uses=_USES,
    when=_has_equal_widths,
)
@decomposition(
    "BitCast",
    types=[dtype for dtype in _NUMBERS if _has_many_nans(dtype)],
    uses=_USES,
    when=_has_equal_widths,
    opt_in="nonfinite",
)
def bit_cast(x: Expr, *, to: int) -> Expr:
    """Up to 60 elementwise nodes. Arithmetic cannot tell one NaN from another: all are NumPy's."""
    dtype = DataType(to)
    if dtype == x.dtype:
        return x
    word = _bits(x) if x.dtype.is_floating_point() else x
    if dtype in LOW_PRECISION_FLOATS:
        code = op.BitwiseAnd(word.cast(INT32), 2**dtype.bitwidth - 1)
        return cast_exactly(op.Gather(x.constant(_values(dtype), FLOAT), code), dtype)
    if dtype.is_floating_point():
        return float_of_bits(word.cast(INT64 if dtype == DOUBLE else INT32), dtype).cast(dtype)
    return (word.cast(INT32) if dtype == BOOL else word).cast(dtype)


def _bits(value: Expr) -> Expr:
    """Returns an int32 or an int64 whose low bits are those of a float."""
    dtype, info = value.dtype, ml_dtypes.finfo(value.dtype.numpy())
    x, integer = (value, INT64) if dtype == DOUBLE else (value.cast(FLOAT), INT32)

    def code(number: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.array(number).astype(dtype.numpy()).view(f"u{info.dtype.itemsize}"))

    is_finite, least_normal = abs(x) < math.inf, float(info.smallest_normal)
    size = is_finite.where(abs(x), 0)
    if dtype == DataType.FLOAT8E8M0:  # Only an exponent, and the least is subnormal in float.
        power, exponent = leading_power(size)
        return is_finite.where((size < power).where(0, exponent - info.minexp), code(math.nan))
    power, exponent = leading_power((size < least_normal).where(least_normal, size))
    significand = (size / power * 2.0**info.nmant).cast(integer)
    magnitude = (exponent - info.minexp).cast(integer) * 2**info.nmant + significand
    other = x.eq(x).where(code(math.inf), magnitude.constant(code(math.nan)))
    magnitude = is_finite.where(magnitude, other)
    return is_negative(x).where(magnitude + -(2 ** (dtype.bitwidth - 1)), magnitude)


@decomposition("BitShift", types=SIGNED, uses="And BitShift Greater Less Sub Where", lifts="opset")
def signed_shift(x: Expr, amount: Expr, *, direction: str) -> Expr:
    """Shifts in the unsigned type. To the right, a negative number goes as its complement."""
    unsigned = UNSIGNED[SIGNED.index(x.dtype)]
    fits = (amount > -1) & (amount < x.dtype.bitwidth)

    def shifted(bits: Expr) -> Expr:
        places = fits.where(amount, 0).cast(unsigned)
        moved = op.BitShift(bits.cast(unsigned), places, direction=direction)
        return fits.where(moved.cast(x.dtype), 0)

    if direction == "LEFT":
        return shifted(x)
    y = shifted((x < 0).where(-1 - x, x))
    return (x < 0).where(-1 - y, y)
