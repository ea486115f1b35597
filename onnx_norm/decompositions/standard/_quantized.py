"""Scales and zero points."""

from __future__ import annotations

from onnx_ir import DataType

from lowering.common.dtypes import (
    INT32,
    finite_range,
)
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.rewriter.expr import Expr, op


def is_single(parameter: Expr) -> bool:
    return parameter.dims in ([], [1])


def spread(parameter: Expr, x: Expr, axis: int, block_size: int = 0) -> Expr:
    """In a shape that broadcasts to that of `x`."""
    if is_single(parameter):
        return parameter if parameter.rank == 0 else parameter.reshape()
    if block_size:
        return op.Gather(parameter, x.arange(x.size(axis)) // block_size, axis=axis)
    return along(parameter, axis, x.rank) if parameter.rank == 1 else parameter


def centred(x: Expr, zero: Expr | None, axis: int, block_size: int = 0) -> Expr:
    """Less its zero point, as int32."""
    return (
        x.cast(INT32)
        if zero is None
        else x.cast(INT32) - spread(zero.cast(INT32), x, axis, block_size)
    )


def quantized(scaled: Expr, zero: Expr | None, dtype: DataType) -> Expr:
    """Round, add the zero point, and saturate. NaN gives the least, as in ONNX Runtime."""
    y = op.Round(scaled) if zero is None else op.Round(scaled) + zero.cast(scaled.dtype)
    least, greatest = finite_range(dtype)
    return op.Where(y > least, op.Min(y, greatest), least).cast(INT32).cast(dtype)
