"""ONNX's element types, and their groups."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import ml_dtypes
import numpy.typing as npt
import onnx_ir as ir
from onnx_ir import DataType

Array: TypeAlias = npt.NDArray[Any]

BOOL = DataType.BOOL
INT8, INT16, INT32, INT64 = DataType.INT8, DataType.INT16, DataType.INT32, DataType.INT64
UINT8, UINT16, UINT32, UINT64 = DataType.UINT8, DataType.UINT16, DataType.UINT32, DataType.UINT64
FLOAT16, BFLOAT16 = DataType.FLOAT16, DataType.BFLOAT16
FLOAT, DOUBLE = DataType.FLOAT, DataType.DOUBLE

# Each from narrow to wide.
INTEGERS = (INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64)
FLOATS = (FLOAT16, BFLOAT16, FLOAT, DOUBLE)
STANDARD = (BOOL, *INTEGERS, *FLOATS)
FLOATS_16, WIDE_FLOATS = (FLOAT16, BFLOAT16), (FLOAT, DOUBLE)
SIGNED, UNSIGNED = INTEGERS[::2], INTEGERS[1::2]

# Stored one to a byte, as in ml_dtypes. No dialect computes with them.
LOW_PRECISION_FLOATS = tuple(t for t in DataType if t.is_floating_point() and t not in FLOATS)
LOW_PRECISION_INTEGERS = tuple(t for t in DataType if t.is_integer() and t not in INTEGERS)
LOW_PRECISION = LOW_PRECISION_FLOATS + LOW_PRECISION_INTEGERS


def type_name(dtype: DataType | None) -> str:
    """The name that ONNX's schemas and text format use."""
    return "unknown" if dtype is None else dtype.name.lower()


def element_type(value: ir.Value | None) -> DataType | None:
    """The element type of a tensor; None for an absent, untyped or non-tensor value."""
    if value is not None and isinstance(value.type, ir.TensorType):
        return value.type.dtype or None
    return None


def finite_range(dtype: DataType) -> tuple[float, float]:
    """The least and the greatest finite value, as exact Python numbers."""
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
