"""Casts between element types."""

from __future__ import annotations

from onnx_ir import DataType

from lowering.common.dtypes import BOOL, UINT8
from lowering.common.errors import Unsupported
from lowering.core import low_precision
from lowering.core.registry import rule
from lowering.core.tensor import Tensor


@rule("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return low_precision.cast(x, DataType(to), bool(saturate), round_mode)


@rule("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=like.dtype, saturate=saturate, round_mode=round_mode)


@rule("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = DataType(to)
    x.builder.check_type(dtype)
    if dtype.bitwidth != x.dtype.bitwidth:
        raise Unsupported(f"{x.dtype.name.lower()} and {dtype.name.lower()} differ in width")
    x = x.cast(UINT8) if x.dtype == BOOL else x
    return x.bitcast(UINT8).cast(BOOL) if dtype == BOOL else x.bitcast(dtype)
