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
    """An index out of range gives zeros. For floats, a `block_size` of 0 is the whole axis."""
    rank, is_packed = rank_of(table, "data"), table.dtype == UINT8
    gather_axis, quantize_axis = gather_axis % rank, quantize_axis % rank
    if is_packed and (gather_axis, quantize_axis) != (0, rank - 1):
        raise Uncovered("uint8 data with other axes than the first and the last")
    if block_size < 0 or not (block_size or table.dtype.is_floating_point()):
        raise Uncovered(f"block_size = {block_size}")
    # Where the quantized axis is in the result.
    axis = quantize_axis - rank if quantize_axis > gather_axis else quantize_axis
    indices, count = indices.cast(INT64), table.size(gather_axis)
    nearest = op.Min(op.Max(indices, -count), count - 1)
    places = op.Where(nearest < 0, nearest + count, nearest)

    def gathered(x: Expr, rows: Expr) -> Expr:
        if x.dtype == UINT8:
            fields = unpacked(op.Gather(x, rows), bits)
            kept = [0] * (rank_of(fields, "indices") - 2)
            return fields.reshape(*kept, x.size(-1) * (8 // bits)).cast(FLOAT)
        if x.dtype.bitwidth <= 8:  # Gather does not take these.
            x = x.cast(INT8 if x.dtype.is_integer() else FLOAT16)
        return op.Gather(x, rows, axis=gather_axis).cast(FLOAT)

    def block_of(place: Expr) -> Expr:
        return place // block_size if block_size else place * 0

    codes = gathered(table, places)

    if 0 in (codes.dims or ()):  # OpenVINO crashes on an empty look-up.
        return scales.zeros(*map(codes.size, range(codes.rank)))

    def for_each_code(parameter: Expr) -> Expr:
        if gather_axis == quantize_axis:
            return gathered(parameter, block_of(places))
        rows = op.Min(places, parameter.size(gather_axis) - 1)  # One row may serve all.
        blocks = block_of(codes.arange(codes.size(axis)))
        return op.Gather(gathered(parameter, rows), blocks, axis=axis)

    if zeros is not None:
        codes -= for_each_code(zeros)
    elif is_packed:
        codes -= 2 ** (bits - 1)
    is_there = op.Equal(indices, nearest)
    if later := range(gather_axis + 1 - rank, 0):
        is_there = is_there.unsqueeze(*later)
    return op.Where(is_there, codes * for_each_code(scales), 0).cast(scales.dtype)
