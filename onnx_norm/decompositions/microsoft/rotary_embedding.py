"""Rotary position embedding, from tables of cosines and sines."""

from __future__ import annotations

from onnx_norm.decompositions.microsoft._attention import rotated
from onnx_norm.decompositions.registry import Uncovered, microsoft, rank_of
from onnx_norm.rewriter.expr import Expr, Size


@microsoft("RotaryEmbedding")
def rotary_embedding(
    x: Expr,
    positions: Expr,
    cos: Expr,
    sin: Expr,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
) -> Expr:
    """The kernel does nothing with `is_packed_batching` and `scale`."""
    if rotary_embedding_dim % 2:
        raise Uncovered("an odd rotary_embedding_dim")
    half = rotary_embedding_dim // 2 or cos.size(1)
    if rotary_embedding_dim:
        cos, sin = _in_rows_of(cos, half), _in_rows_of(sin, half)
    heads = x.widened()
    if rank_of(x, "input") == 3:
        size = x.size(2) // num_heads if rotary_embedding_dim and num_heads else 2 * half
        heads = heads.reshape(0, 0, x.size(2) // size, size).transpose(0, 2, 1, 3)
    if rank_of(positions, "position_ids") < 2:  # That of the first element.
        positions = positions.reshape(1, 1) + x.arange(heads.size(2))
    y = rotated(heads, positions, cos, sin, interleaved)
    return (y.transpose(0, 2, 1, 3).reshape(0, 0, x.size(2)) if x.rank == 3 else y).cast(x.dtype)


def _in_rows_of(table: Expr, width: Size) -> Expr:
    """ONNX Runtime reads a wider table as flat memory, and not by its first columns."""
    if table.size(1) == width:
        return table
    rows = table.size(0)
    return table.reshape(-1).slice(0, 0, rows * width).reshape(rows, width)
