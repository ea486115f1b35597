"""Rotary position embedding, from tables of cosines and sines."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.dtypes import INT64
from onnx_norm.decompositions.microsoft._attention import rotated, turned
from onnx_norm.decompositions.registry import Uncovered, microsoft, rank_of
from onnx_norm.rewriter.expr import Expr, Size, op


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
    heads, cos, sin = _prepared(x, cos, sin, num_heads, rotary_embedding_dim)
    if rank_of(positions, "position_ids") < 2:  # That of the first element.
        positions = positions.reshape(1, 1) + x.arange(heads.size(2))
    return _laid_out_as(x, rotated(heads, positions, cos, sin, interleaved))


@microsoft("MRotaryEmbedding")
def multimodal_rotary_embedding(
    x: Expr,
    positions: Expr,
    cos: Expr,
    sin: Expr,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
) -> Expr:
    """A token has a time, a height and a width, and each pair turns by one of the three.

    `is_packed_batching` only lifts a check of the kernel's.
    """
    heads, cos, sin = _prepared(x, cos, sin, num_heads, rotary_embedding_dim)
    streams = _streams(mrope_section, mrope_layout)
    if isinstance(half := cos.size(1), int) and half != len(streams):
        raise ValueError(f"mrope_section has {len(streams)} pairs, and the tables have {half}")
    rows = op.Gather(positions, x.constant(streams, INT64)).transpose(1, 2, 0)

    def looked_up(table: Expr) -> Expr:
        found = op.GatherElements(table, rows.reshape(-1, len(streams))).reshape_like(rows)
        return found.widened() if scale == 1 else found.widened() * scale

    return _laid_out_as(x, turned(heads, looked_up(cos), looked_up(sin), interleaved))


def _streams(sections: Sequence[int], layout: int) -> list[int]:
    """Returns for each pair which of a token's three positions it takes."""
    time, height, width = sections
    if layout == 0:
        return [0] * time + [1] * height + [2] * width
    if layout != 1:
        raise Uncovered(f"mrope_layout = {layout}")
    return [pair % 3 if pair // 3 < sections[pair % 3] else 0 for pair in range(sum(sections))]


def _prepared(x: Expr, cos: Expr, sin: Expr, count: int, turned_size: int) -> list[Expr]:
    """Returns the input by head, and the tables with a column for each pair that turns."""
    if turned_size % 2:
        raise Uncovered("an odd rotary_embedding_dim")
    half = turned_size // 2 or cos.size(1)
    if turned_size:
        cos, sin = _in_rows_of(cos, half), _in_rows_of(sin, half)
    heads = x.widened()
    if rank_of(x, "input") == 3:
        size = x.size(2) // count if turned_size and count else 2 * half
        heads = heads.reshape(0, 0, x.size(2) // size, size).transpose(0, 2, 1, 3)
    return [heads, cos, sin]


def _laid_out_as(x: Expr, y: Expr) -> Expr:
    return (y.transpose(0, 2, 1, 3).reshape(0, 0, x.size(2)) if x.rank == 3 else y).cast(x.dtype)


def _in_rows_of(table: Expr, width: Size) -> Expr:
    """ONNX Runtime reads a wider table as flat memory, and not by its first columns."""
    if table.size(1) == width:
        return table
    rows = table.size(0)
    return table.reshape(-1).slice(0, 0, rows * width).reshape(rows, width)
