"""ONNX element types, as rules name them."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import ml_dtypes
import numpy.typing as npt
from onnx_ir import DataType

Array: TypeAlias = npt.NDArray[Any]

BOOL, INT8, INT32, INT64 = DataType.BOOL, DataType.INT8, DataType.INT32, DataType.INT64
UINT8, UINT32, UINT64 = DataType.UINT8, DataType.UINT32, DataType.UINT64
FLOAT16, BFLOAT16 = DataType.FLOAT16, DataType.BFLOAT16
FLOAT, DOUBLE = DataType.FLOAT, DataType.DOUBLE

HALVES = frozenset({FLOAT16, BFLOAT16})
FLOATS = HALVES | {FLOAT, DOUBLE}
SIGNED = frozenset({INT8, DataType.INT16, INT32, INT64})
UNSIGNED = frozenset({UINT8, DataType.UINT16, UINT32, UINT64})
ORDINARY = FLOATS | SIGNED | UNSIGNED | {BOOL}

# Stored one to a byte, as in ml_dtypes. `narrow.py` converts them; no dialect computes with them.
NARROW_FLOATS = frozenset(t for t in DataType if t.is_floating_point()) - FLOATS
NARROW_INTEGERS = frozenset(t for t in DataType if t.is_integer()) - SIGNED - UNSIGNED
NARROW = NARROW_FLOATS | NARROW_INTEGERS


def finite_range(dtype: DataType) -> tuple[float, float]:
    """The least and the greatest finite value."""
    if dtype == BOOL:
        return 0, 1
    if dtype.is_integer():
        return int(ml_dtypes.iinfo(dtype.numpy()).min), int(ml_dtypes.iinfo(dtype.numpy()).max)
    return float(ml_dtypes.finfo(dtype.numpy()).min), float(ml_dtypes.finfo(dtype.numpy()).max)


def extremes(dtype: DataType) -> tuple[float, float]:
    """The least and the greatest value, infinities included."""
    return (-math.inf, math.inf) if dtype in FLOATS else finite_range(dtype)


def neutral(combine: str, dtype: DataType) -> float:
    """What a reduction of nothing gives."""
    least, greatest = extremes(dtype)
    return {"add": 0, "mul": 1, "max": least, "min": greatest}[combine]
