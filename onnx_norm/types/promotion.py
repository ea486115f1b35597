"""PyTorch's type promotion, as a lattice whose join is computed."""

from __future__ import annotations

import functools
from collections.abc import Collection

from onnx_ir import DataType

from lowering.common.dtypes import (
    BFLOAT16,
    BOOL,
    DOUBLE,
    FLOAT,
    FLOAT16,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
)

# PyTorch does not mix uint16, uint32 and uint64 with other integers; there we follow NumPy.
_NEXT_WIDER = {
    BOOL: (UINT8, INT8),
    UINT8: (UINT16, INT16),
    UINT16: (UINT32, INT32),
    UINT32: (UINT64, INT64),
    UINT64: (FLOAT16, BFLOAT16),
    INT8: (INT16,),
    INT16: (INT32,),
    INT32: (INT64,),
    INT64: (FLOAT16, BFLOAT16),
    FLOAT16: (FLOAT,),
    BFLOAT16: (FLOAT,),
    FLOAT: (DOUBLE,),
}


@functools.cache
def _at_least(dtype: DataType) -> frozenset[DataType]:
    return frozenset({dtype}).union(*map(_at_least, _NEXT_WIDER.get(dtype, ())))


def is_wider(wide: DataType, narrow: DataType) -> bool:
    """Whether `narrow` promotes to a different type `wide`."""
    return wide != narrow and wide in _at_least(narrow)


def join(types: Collection[DataType]) -> DataType | None:
    """The least type that all promote to. There is none for uint64 with a signed integer."""
    common = frozenset.intersection(*map(_at_least, types))
    return next((dtype for dtype in common if _at_least(dtype) == common), None)


def promote(strong: Collection[DataType], weak: Collection[DataType] = ()) -> DataType | None:
    """The result type of tensors (`strong`) and scalar constants (`weak`).

    A scalar counts only if it is of a higher kind than every tensor, and then as
    Python's int or float would: as int64 or float.
    """
    if not strong:
        return join(weak)
    kind = max(map(_kind, weak), default=0)
    if kind > max(map(_kind, strong)):
        return (BOOL, INT64, FLOAT)[kind]
    return join(strong)


def _kind(dtype: DataType) -> int:
    return 0 if dtype == BOOL else 1 if dtype.is_integer() else 2
