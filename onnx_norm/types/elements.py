"""Which values each element type can hold."""

from __future__ import annotations

import functools

import ml_dtypes
import numpy as np
import onnx
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, STANDARD, Array, finite_range


def has_map(kind: onnx.TypeProto) -> bool:
    """Whether this is a map, or a container of maps."""
    match kind.WhichOneof("value"):
        case "sequence_type":
            return has_map(kind.sequence_type.elem_type)
        case "optional_type":
            return has_map(kind.optional_type.elem_type)
        case other:
            return bool(other == "map_type")


@functools.cache
def holds(wide: DataType, narrow: DataType) -> bool:
    """Whether a cast to `wide` keeps every value of `narrow`."""
    if wide == narrow:
        return True
    if wide not in STANDARD or not (_is_whole(narrow) or narrow.is_floating_point()):
        return False
    (low, high), (least, greatest) = finite_range(wide), finite_range(narrow)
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
    if source not in STANDARD or dtype not in STANDARD:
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
    low, high = finite_range(dtype)
    with np.errstate(invalid="ignore"):
        return bool(low <= array.min().item() and array.max().item() <= high)
