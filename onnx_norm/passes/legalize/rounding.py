"""Rounding to a narrow type without that type.

Each function takes a fixed number of elementwise nodes: from 5 to about 30.
"""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE, FLOAT, INT32, finite_range
from lowering.common.formulas.quantization import half_further
from onnx_norm.decompositions._floats import is_negative, leading_power, negated_where
from onnx_norm.rewriter.expr import Expr, op


def rounded(value: Expr, dtype: DataType, wide: DataType, *, saturate: bool = False) -> Expr:
    """As a float, the nearest value of `dtype`, ties to even. It is computed in `wide`."""
    info, room, x = ml_dtypes.finfo(dtype.numpy()), ml_dtypes.finfo(wide.numpy()), value.cast(wide)
    size, dropped, step = abs(x), room.nmant - info.nmant, float(info.smallest_subnormal)
    if info.maxexp < room.maxexp:
        is_subnormal = size < float(info.smallest_normal)
        nearest = is_subnormal.where(op.Round(size / step) * step, _leading_bits(size, dropped))
    else:  # Large values are moved down, so that no step overflows. Subnormals keep more bits.
        scale = op.Where(size > 1, 2.0 ** -(dropped + 1), x.constant(1))
        nearest = _leading_bits(size * scale, dropped) / scale
    beyond = float(info.max) if saturate else _kept(math.inf, dtype)
    magnitude = (size > _last_to_round_down(dtype, wide)).where(beyond, nearest)
    if not math.isnan(_kept(math.nan, dtype)):
        magnitude = size.eq(size).where(magnitude, 0)
    has_negative_zero = math.copysign(1, _kept(-0.0, dtype)) < 0
    sign = is_negative(x) if has_negative_zero else x < -step / 2
    return negated_where(sign, magnitude).cast(FLOAT)


def _leading_bits(x: Expr, dropped: int) -> Expr:
    """Veltkamp's splitting."""
    scaled = x * 2.0**dropped + x
    return scaled - (scaled - x)


def _kept(number: float, dtype: DataType) -> float:
    """What a type makes of a number. For an infinity that may be NaN or its greatest value."""
    with np.errstate(all="ignore"):
        return float(np.array(number).astype(dtype.numpy()))


def _last_to_round_down(dtype: DataType, wide: DataType) -> float:
    """The greatest value of `wide` that does not overflow `dtype`."""
    info = ml_dtypes.finfo(dtype.numpy())
    unit = 2.0 ** (info.maxexp - 1 - info.nmant)
    tie = np.array(float(info.max) + unit / 2, wide.numpy())
    is_even = float(info.max) / unit % 2 == 0
    return float(tie if is_even else np.nextafter(tie, np.zeros_like(tie)))


def power_of_two(value: Expr, wide: DataType, *, saturate: bool, round_mode: str) -> Expr:
    """As a float, the value of float8e8m0. As in ONNX Runtime, a negative number is too small."""
    x, greatest = value.cast(wide), finite_range(DataType.FLOAT8E8M0)[1]
    size = (x > greatest).where(greatest, x)
    if wide == DOUBLE:
        size = (size > 1 / greatest).where(size, 1 / greatest)
    below, _ = leading_power(size)
    # The least is a subnormal float, which some consumers flush to 0 in a constant.
    below = (size < below).where(below * 0.5, below)
    y = below
    if round_mode == "up":
        y = (below < size).where(below * 2, below)
    elif round_mode == "nearest":
        y = (size < below * 1.5).where(below, below * 2)
    is_number = x.eq(x) if saturate else size.eq(x) & ~(x < below)
    return is_number.where(y, math.nan).cast(FLOAT)


def wrapped(x: Expr, dtype: DataType) -> Expr:
    """As int32, the value of a 4-bit or a 2-bit integer with the low bits of `x`."""
    if x.dtype.is_floating_point():
        x = x.widened()
        x = (abs(x) < 2**30).where(half_further(x, x.dtype), 0)
    least, count = int(finite_range(dtype)[0]), 2**dtype.bitwidth
    word = x.cast(INT32)
    code = op.BitwiseAnd(word, count - 1) if x.builder.has("BitwiseAnd") else op.Mod(word, count)
    return (code < -least).where(code, code - count) if least else code
