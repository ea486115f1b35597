"""The elements of a probe case's inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, INTEGERS, LOW_PRECISION, Array, finite_range

# Gives the elements of the operand at some position.
Fill: TypeAlias = Callable[[DataType, tuple[int, ...], int], Array]


def plain_values(dtype: DataType, shape: tuple[int, ...], position: int) -> Array:
    """Small values that every type holds, with no zero to divide by."""
    if dtype in LOW_PRECISION:
        return _cycled([1, 2, 0.5] if dtype.is_floating_point() else [1, 0], dtype, shape, position)
    pool = [1, 0, 0, 1, 1] if dtype == BOOL else [3, 1, 5, 2, 4, 1, 2]
    if dtype.is_floating_point():
        return _cycled([0.5, -0.75, 1.5, 0.25, -2.0, 3.0, -0.125], dtype, shape, position)
    return _cycled(
        [*pool, -2, -3] if dtype != BOOL and dtype.is_signed() else pool, dtype, shape, position
    )


def large_values(dtype: DataType, shape: tuple[int, ...], position: int) -> Array:
    """Integers that a detour through a float, or through the other signedness, gets wrong."""
    if not dtype.is_integer() or dtype in LOW_PRECISION:
        return plain_values(dtype, shape, position)
    low, high = map(int, finite_range(dtype))
    pool = [high - 2, 3, high // 2 + 3, low + 5, high - 1, high // 3, high // 2 + 2]
    return _cycled(pool, dtype, shape, position)


def within(bits: int) -> list[Fill]:
    """Integers of nearly this many bits, for sums, for products and for comparisons."""
    return [
        functools.partial(_some_large, bits - 6, False),
        functools.partial(_some_large, bits // 2 - 1, False),
        functools.partial(_some_large, bits - 4, True),
    ]


def _some_large(
    bits: int, everywhere: bool, dtype: DataType, shape: tuple[int, ...], position: int
) -> Array:
    small = plain_values(dtype, shape, position)
    if not dtype.is_integer() or (position and not everywhere):
        return small
    if 2 ** (bits + 1) > finite_range(dtype)[1]:  # Another operand, of a smaller type.
        return small
    large = int(2**bits * math.sqrt(2)) | 1  # Its bits show no pattern.
    is_large = everywhere | (np.arange(small.size).reshape(shape) % 4 == 1)
    return np.where(is_large, abs(small) * 2 + dtype.numpy().type(large), small).astype(small.dtype)


def _floats(pool: list[float], dtype: DataType, shape: tuple[int, ...], position: int) -> Array:
    if not dtype.is_floating_point() or dtype in LOW_PRECISION:
        return plain_values(dtype, shape, position)
    return _cycled(pool, dtype, shape, position)


# The first row of a 3 by 4 matrix is all -inf, as under a mask.
infinities: Fill = functools.partial(_floats, [*[-math.inf] * 4, 1.5, math.inf, -2, 0.5, -math.inf])
nans: Fill = functools.partial(_floats, [math.nan, 1.5, -2, 0.5, 3])
# None of these is a float, and all are in every function's domain but Acosh's.
fine_values: Fill = functools.partial(_floats, [0.1, 0.7, 0.3, 0.9, 0.6])


def nearly_false(dtype: DataType, shape: tuple[int, ...], position: int) -> Array:
    """A careless cast to bool takes these for 0."""
    if dtype not in INTEGERS:
        return _floats([math.nan, 0.25, 256, 0], dtype, shape, position)
    low, high = map(int, finite_range(dtype))
    return _cycled([low, high // 2 + 1, 0], dtype, shape, position)


def without_negative_floats(fill: Fill) -> Fill:
    """Their cast to an unsigned type is undefined."""
    return lambda dtype, *rest: (
        abs(fill(dtype, *rest)) if dtype.is_floating_point() else fill(dtype, *rest)
    )


def ones(dtype: DataType, shape: tuple[int, ...], position: int) -> Array:
    return np.ones(shape, dtype.numpy())


def _cycled(pool: list[Any], dtype: DataType, shape: tuple[int, ...], position: int) -> Array:
    elements = [pool[(i + 2 * position) % len(pool)] for i in range(math.prod(shape))]
    return np.array(elements, dtype.numpy()).reshape(shape)
