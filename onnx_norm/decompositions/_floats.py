"""The parts of a float, found by arithmetic, since ONNX had no way to read bits before opset 26."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE, FLOAT, INT32
from onnx_norm.rewriter.expr import Expr, op


def is_negative(x: Expr) -> Expr:
    """Returns the sign bit of any number. The reciprocal shows that of a zero."""
    return x + 1 / x < 0


def negated_where(mask: Expr, size: Expr) -> Expr:
    """By a product, since ONNX Runtime's Where can lose the sign of a zero."""
    return size * mask.where(-1, size.constant(1))


def leading_power(size: Expr) -> tuple[Expr, Expr]:
    """Returns the greatest power of two that is at most `size`, and its exponent as int32.

    They are those of the nearest normal number. For NaN, that is the least.
    """
    info = ml_dtypes.finfo(size.dtype.numpy())
    exponents = np.arange(info.minexp, info.maxexp)
    least, greatest = 2.0**info.minexp, 2.0 ** (info.maxexp - 1)
    within = (size > least).where((size < greatest).where(size, greatest), least)
    # However rough the logarithm is, this is the right place in the table or the next.
    place = (within.log() * (1 / math.log(2)) + (0.5 - info.minexp)).cast(INT32)
    guess = op.Gather(size.constant(np.ldexp(1.0, exponents)), place)
    is_past = within < guess
    return is_past.where(guess * 0.5, guess), is_past.where(place - 1, place) + int(info.minexp)


def float_of_bits(word: Expr, dtype: DataType) -> Expr:
    """Returns, as a float or a double, the value of `dtype` that has an integer's low bits."""
    info, wide = ml_dtypes.finfo(dtype.numpy()), DOUBLE if dtype == DOUBLE else FLOAT
    unit, magnitude = 2**info.nmant, op.BitwiseAnd(word, 2 ** (dtype.bitwidth - 1) - 1)
    exponent, mantissa = magnitude // unit, op.BitwiseAnd(word, unit - 1)
    powers = [2.0**info.minexp, *np.ldexp(1.0, np.arange(info.minexp, info.maxexp)), math.inf]
    significand = mantissa.cast(wide) / unit + (exponent > 0).cast(wide)
    size = significand * op.Gather(significand.constant(powers), exponent)
    size = (magnitude > (len(powers) - 1) * unit).where(math.nan, size)
    is_whole_word = dtype.bitwidth == word.dtype.bitwidth
    sign = word < 0 if is_whole_word else op.BitwiseAnd(word, 2 ** (dtype.bitwidth - 1)) > 0
    return negated_where(sign, size)
