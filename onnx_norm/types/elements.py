"""Element types, and which values each can hold."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx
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
ORDINARY = (BOOL, *INTEGERS, *FLOATS)
HALVES, WIDE_FLOATS = (FLOAT16, BFLOAT16), (FLOAT, DOUBLE)
SIGNED, UNSIGNED = INTEGERS[::2], INTEGERS[1::2]


def type_name(dtype: DataType | None) -> str:
    """The name that ONNX's schemas and text format use."""
    return "unknown" if dtype is None else dtype.name.lower()


def element_type(value: ir.Value | None) -> DataType | None:
    """The element type of a tensor; None for an absent, untyped or non-tensor value."""
    if value is not None and isinstance(value.type, ir.TensorType):
        return value.type.dtype or None
    return None


def has_map(kind: onnx.TypeProto) -> bool:
    """Whether this is a map, or a container of maps."""
    match kind.WhichOneof("value"):
        case "sequence_type":
            return has_map(kind.sequence_type.elem_type)
        case "optional_type":
            return has_map(kind.optional_type.elem_type)
        case other:
            return bool(other == "map_type")


def bounds(dtype: DataType) -> tuple[float, float]:
    """The least and the greatest finite value, as exact Python numbers."""
    if dtype == BOOL:
        return 0, 1
    if dtype.is_integer():
        integer = ml_dtypes.iinfo(dtype.numpy())
        return int(integer.min), int(integer.max)
    real = ml_dtypes.finfo(dtype.numpy())
    return float(real.min), float(real.max)


@functools.cache
def holds(wide: DataType, narrow: DataType) -> bool:
    """Whether a cast to `wide` keeps every value of `narrow`."""
    if wide == narrow:
        return True
    if wide not in ORDINARY or not (_is_whole(narrow) or narrow.is_floating_point()):
        return False
    (low, high), (least, greatest) = bounds(wide), bounds(narrow)
    if least < low or greatest > high:
        return False
    if _is_whole(wide):
        return _is_whole(narrow)
    precision = ml_dtypes.finfo(wide.numpy())
    if _is_whole(narrow):
        return bool(max(-least, greatest) <= 2 ** (precision.nmant + 1))
    needed = ml_dtypes.finfo(narrow.numpy())
    finest = float(precision.smallest_subnormal) <= float(needed.smallest_subnormal)
    return finest and bool(precision.nmant >= needed.nmant)


def convert(array: Array, dtype: DataType) -> Array:
    """Cast as ONNX does between the ordinary types."""
    with np.errstate(all="ignore"):
        return array.astype(dtype.numpy())


def is_exact_in(array: Array, dtype: DataType) -> bool:
    """Whether a cast to `dtype` keeps every element of `array`."""
    source = DataType.from_numpy(array.dtype)
    if array.size == 0 or holds(dtype, source):
        return True
    if source not in ORDINARY or dtype not in ORDINARY:
        return False
    # An out-of-range cast can come back to where it started, so a round trip alone is no proof.
    converted = convert(array, dtype)
    if not (_is_within(array, dtype) and _is_within(converted, source)):
        return False
    restored = convert(converted, source)
    return bool(np.all((restored == array) | (array != array)))


def _is_whole(dtype: DataType) -> bool:
    return dtype == BOOL or dtype.is_integer()


def _is_within(array: Array, dtype: DataType) -> bool:
    if not _is_whole(dtype):
        return True
    low, high = bounds(dtype)
    with np.errstate(invalid="ignore"):
        return bool(low <= array.min().item() and array.max().item() <= high)
