"""Operators on weights of a few bits, packed in blocks that each have a scale."""

from __future__ import annotations

import numpy as np

from lowering.common.dtypes import FLOAT, FLOAT16, INT8, INT32, INT64, UINT8
from onnx_norm.decompositions.microsoft._common import plus, runtime_differs
from onnx_norm.decompositions.microsoft._quantized import unpacked
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft, rank_of
from onnx_norm.decompositions.standard._axes import from_front
from onnx_norm.rewriter.expr import Expr, op


@microsoft("MatMulNBits", widen=True, fixed={"weight_prepacked": 0})
def mat_mul_n_bits(
    a: Expr,
    packed: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    groups: Expr | None = None,
    bias: Expr | None = None,
    *,
    site: Site,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Expr:
    """Multiplies by weights of 2, 4 or 8 bits, in blocks with a scale and a zero point each.

    `accuracy_level` allows a kernel to round `a`, and does not require it.
    """
    if block_size < 1:
        raise Uncovered(f"block_size = {block_size}")
    blocks = -(-K // block_size)
    if 0 in (packed.dims or ()):  # This stands for a projection that is left out.
        shape = op.Concat(op.Shape(a).slice(0, 0, -1), a.vector(N), axis=0)
        return plus(op.Expand(a.constant(0), shape), bias)
    if groups is not None and bits == 2:
        runtime_differs(site, "reads 4 bits for each weight where there is a g_idx")
    codes, scales = unpacked(packed, bits).reshape(N, -1), scales.reshape(N, blocks)
    if zeros is None:
        zeros = op.Expand(a.constant(2 ** (bits - 1)), a.vector(N, blocks))
    elif zeros.dtype == UINT8:
        if groups is not None:
            runtime_differs(site, "drops packed zero points where there is a g_idx")
        zeros = unpacked(zeros, bits).reshape(N, -1).slice(1, 0, blocks)
    zeros = zeros.cast(a.dtype).reshape(N, blocks)
    if groups is None:
        centered = codes.reshape(N, blocks, block_size).cast(a.dtype) - zeros.unsqueeze(2)
        weights = (centered * scales.unsqueeze(2)).reshape(N, -1).slice(1, 0, K)
    else:
        zeros, scales = (op.Gather(x, groups.slice(0, 0, K), axis=1) for x in (zeros, scales))
        weights = (codes.slice(1, 0, K).cast(a.dtype) - zeros) * scales
    return plus(a @ weights.transpose(1, 0), bias)


_FLOAT4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# Quantiles of the normal distribution, from the QLoRA paper.
_NORMAL_FLOAT4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_LEVELS = {0: (*_FLOAT4, *-_FLOAT4), 1: _NORMAL_FLOAT4}


@microsoft("MatMulBnb4", widen=True, fixed={"transB": 1})
def mat_mul_bnb4(
    a: Expr,
    packed: Expr,
    scales: Expr,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
) -> Expr:
    """Multiplies by bitsandbytes' weights: 4-bit codes of levels, scaled for each block.

    `training_mode` only keeps a kernel from caching.
    """
    if quant_type not in _LEVELS:
        raise Uncovered(f"quant_type = {quant_type}")
    if block_size < 1:
        raise Uncovered(f"block_size = {block_size}")
    codes = unpacked(packed, 4, high_first=True).reshape(-1).slice(0, 0, N * K)
    levels = op.Gather(a.constant(_LEVELS[quant_type]), codes.cast(INT32))
    if missing := -(N * K) % block_size:
        levels = op.Pad(levels, pads=[0, missing])
    weights = (levels.reshape(-1, block_size) * scales.reshape(-1, 1)).reshape(-1)
    weights = weights.slice(0, 0, N * K).reshape(N, K)
    return a @ weights.transpose(1, 0)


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
    """Gathers from a table that is quantized in blocks, and scales only what is gathered.

    An index out of range gives zeros. For floats, a `block_size` of 0 is the whole axis.
    """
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
    places = from_front(nearest, count)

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
