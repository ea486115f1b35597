"""Gather from a table that is quantized in blocks. Only what is gathered is scaled."""

from __future__ import annotations

from lowering.common.dtypes import FLOAT, FLOAT16, INT8, INT64, UINT8
from onnx_norm.decompositions.microsoft._quantized import unpacked
from onnx_norm.decompositions.registry import Uncovered, microsoft, rank_of
from onnx_norm.rewriter.expr import Expr, op


@microsoft("GatherBlockQuantized")
def gather_block_quantized(
    table: Expr,
    indices: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Expr:
    rank, is_packed = rank_of(table, "data"), table.dtype == UINT8
    gather_axis, quantize_axis = gather_axis % rank, quantize_axis % rank
    if is_packed and (gather_axis, quantize_axis) != (0, rank - 1):
        raise Uncovered("uint8 data with other axes than the first and the last")
    if block_size < 1:
        raise Uncovered(f"block_size = {block_size}")
    # Where the quantized axis is in the result.
    axis = quantize_axis - rank if quantize_axis > gather_axis else quantize_axis

    def gathered(x: Expr, places: Expr) -> Expr:
        if x.dtype == UINT8:
            fields = unpacked(op.Gather(x, places), bits)
            return fields.reshape(*[0] * (rank_of(fields, "indices") - 2), -1).cast(FLOAT)
        if x.dtype.bitwidth <= 8:  # Gather does not take these.
            x = x.cast(INT8 if x.dtype.is_integer() else FLOAT16)
        return op.Gather(x, places, axis=gather_axis).cast(FLOAT)

    codes = gathered(table, indices)

    def for_each_code(parameter: Expr) -> Expr:
        if gather_axis != quantize_axis:
            blocks = codes.arange(codes.size(axis)) // block_size
            return op.Gather(gathered(parameter, indices), blocks, axis=axis)
        places = indices.cast(INT64)
        places = op.Where(places < 0, places + table.size(gather_axis), places)
        return gathered(parameter, places // block_size)

    if zeros is not None:
        codes -= for_each_code(zeros)
    elif is_packed:
        codes -= 2 ** (bits - 1)
    return (codes * for_each_code(scales)).cast(scales.dtype)
