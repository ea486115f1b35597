"""Casts between element types."""

from __future__ import annotations

from onnx_ir import DataType

from lowering.registry import rule
from lowering.tensor import Tensor


@rule("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.cast(DataType(to))


@rule("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=like.dtype, saturate=saturate, round_mode=round_mode)
