"""Quantizing floats to integers."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import finite_range
from lowering.common.formulas.operands import T


def saturated(x: T, dtype: DataType) -> T:
    """Holds floats to the range of an integer type. NaN gives the least, as in ONNX Runtime."""
    least, greatest = finite_range(dtype)
    return (x > least).where(x.minimum(greatest), least)


def byte_scale(least: T, greatest: T) -> T:
    """Returns the scale that spreads a range over a byte, or 1 for a range of one value."""
    return least.eq(greatest).where(1, (greatest - least) / 255)


def half_further(x: T, dtype: DataType) -> T:
    """Returns a float of this type that truncates to the integer nearest `x`, ties away from 0.

    ONNX Runtime casts so to its integers of 4 bits and of 2.
    """
    half = float(np.nextafter(*np.array([0.5, 0], dtype.numpy())))
    return (x < 0).where(x - half, x + half)
