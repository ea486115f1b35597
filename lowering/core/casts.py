"""The casts that a dialect makes in two steps."""

from __future__ import annotations

from onnx_ir import DataType

from lowering.common.dtypes import BFLOAT16, FLOAT, FLOATS, INT32, INT64, UINT64


def detour(source: DataType, dtype: DataType) -> DataType | None:
    """Returns the type that a cast passes through, if it needs one."""
    if FLOAT not in (source, dtype) and BFLOAT16 in (source, dtype):
        return FLOAT
    if source in FLOATS and dtype.is_integer() and dtype not in (INT32, INT64, UINT64):
        # ONNX leaves a value out of range undefined. This wraps it as ONNX Runtime does.
        return INT32 if dtype.bitwidth < 32 else INT64
    return None
