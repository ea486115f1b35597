"""Embedding tables in the block formats of GGUF files."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOAT16, INT8, UINT16, UINT32
from onnx_norm.decompositions.microsoft._quantized import unpacked
from onnx_norm.decompositions.registry import Uncovered, microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("GatherPacked")
def gather_packed(
    table: Expr,
    indices: Expr,
    *,
    packed_type: int,
    K: int,
    output_dtype: int = DataType.BFLOAT16,
) -> Expr:
    """An index out of range gives the first row. Only the chosen rows are unpacked."""
    if (layout := _FORMATS.get(packed_type)) is None:
        raise Uncovered(f"the packed_type {packed_type}")
    is_outside = (indices < 0) | ~(indices < indices.index(table.size(0)).cast(indices.dtype))
    blocks = op.Gather(table, op.Where(is_outside, 0, indices)).reshape(-1, layout.block_bytes)
    shape = op.Concat(op.Shape(indices), table.vector(K), axis=0)
    return op.Reshape(layout.decode(blocks), shape).cast(DataType(output_dtype))


def _word(blocks: Expr, start: int, count: int) -> Expr:
    """A little-endian field of each block, as a column."""
    word = blocks.slice(1, start, start + 1).cast(UINT32)
    for place in range(1, count):
        word += blocks.slice(1, start + place, start + place + 1).cast(UINT32) * 256**place
    return word


def _half(blocks: Expr) -> Expr:
    """The float16 with which each block starts."""
    return op.BitCast(_word(blocks, 0, 2).cast(UINT16), to=FLOAT16).cast(FLOAT)


def _nibbles(blocks: Expr, start: int) -> Expr:
    """Of 16 bytes: all the low halves, and then the high ones."""
    return op.Flatten(unpacked(blocks.slice(1, start, start + 16), 4).transpose(0, 2, 1))


def _scaled(blocks: Expr, codes: Expr, zero: int) -> Expr:
    return _half(blocks) * (codes.cast(FLOAT) - zero)


def _five_bits(blocks: Expr) -> Expr:
    """One word has the highest bit of each code."""
    word = _word(blocks, 2, 4)
    highest = op.BitwiseAnd(op.BitShift(word, word.constant(range(32)), direction="RIGHT"), 1)
    return _scaled(blocks, _nibbles(blocks, 6).cast(UINT32) + 16 * highest, 16)


class _Format(NamedTuple):
    block_bytes: int
    # From a row of bytes for each block, to a row of floats.
    decode: Callable[[Expr], Expr]


# F32, F16, Q4_0, Q5_0, Q8_0, BF16 and Q2_0.
_FORMATS = {
    0: _Format(4, lambda b: op.BitCast(_word(b, 0, 4), to=FLOAT)),
    1: _Format(2, _half),
    2: _Format(18, lambda b: _scaled(b, _nibbles(b, 2), 8)),
    6: _Format(22, _five_bits),
    8: _Format(34, lambda b: _scaled(b, b.slice(1, 2, 34).cast(INT8), 0)),
    30: _Format(2, lambda b: op.BitCast(_word(b, 0, 2) * 2**16, to=FLOAT)),
    42: _Format(18, lambda b: _scaled(b, op.Flatten(unpacked(b.slice(1, 2, 18), 2)), 1)),
}
