"""Causal attention in which a block of queries sees only the blocks of keys that a layout lists."""

from __future__ import annotations

import math

from lowering.common.dtypes import INT32, INT64, finite_range
from onnx_norm.decompositions.microsoft._attention import (
    grouped_heads,
    grouped_mix,
    grouped_scores,
    overwritten,
    rotated,
)
from onnx_norm.decompositions.microsoft._common import runtime_differs
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("SparseAttention", widen=True)
def sparse_attention(
    query: Expr,
    key: Expr | None,
    value: Expr | None,
    past_key: Expr,
    past_value: Expr,
    row_offsets: Expr,
    block_columns: Expr,
    total_length: Expr,
    lengths: Expr,
    cos: Expr | None = None,
    sin: Expr | None = None,
    *,
    site: Site,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    scale: float = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> list[Expr]:
    """Computes every score and masks some, as the CPU kernel does."""
    new, total = query.size(1), total_length.reshape().cast(INT64)
    query, key, value = grouped_heads(query, key, value, num_heads, kv_num_heads)
    if query.size(0) != 1:
        runtime_differs(site, "reads the wrong weights for a sequence that is not the longest")
    # The look-up checks that they fit in the cache.
    lengths = op.Gather(query.arange(past_key.size(2) + 1), lengths.reshape(-1, 1))
    starts = op.Where(total.eq(new), 0, lengths - new)  # A prompt is padded on the right.
    rows = starts + query.arange(new)
    if do_rotary == 1:
        if cos is None or sin is None:
            raise Uncovered("do_rotary without cos_cache and sin_cache")
        query, key = (rotated(x, rows, cos, sin, rotary_interleaved) for x in (query, key))
    presents = [overwritten(past_key, key, starts), overwritten(past_value, value, starts)]
    key, value = (x.slice(2, 0, total) if site.takes_sizes_from_data else x for x in presents)
    columns = key.arange(key.size(2))

    layouts = op.Mod(query.arange(num_heads), row_offsets.size(0))
    blocks = op.Gather(_listed_blocks(row_offsets, block_columns), layouts)
    by_row = op.Gather(blocks, rows // sparse_block_size, axis=1).transpose(1, 0, 2, 3)
    # A cache may be longer than the layout. What lies past it is hidden in any case.
    column_blocks = (columns // sparse_block_size).minimum(blocks.size(2) - 1)
    is_listed = op.Gather(by_row, column_blocks, axis=3) > 0
    scores = op.Where(is_listed, grouped_scores(query, key, scale), finite_range(key.dtype)[0])
    is_seen = columns < op.Min(rows + 1, lengths).unsqueeze(1, 3)
    weights = op.Softmax(op.Where(is_seen, scores, -math.inf), axis=-1)
    # The rest of the buffer may hold anything, even NaN.
    value = op.Where((columns < lengths).unsqueeze(1, 3), value, 0)
    return [grouped_mix(weights, value), *presents]


def _listed_blocks(offsets: Expr, columns: Expr) -> Expr:
    """Returns [layout, row, column], with ones for the blocks that these compressed rows list."""
    layouts, count = offsets.size(0), offsets.size(1) - 1
    entries = columns.arange(columns.size(1)).cast(INT32)
    is_later = ~(entries.unsqueeze(1) < offsets.slice(1, 1, count + 1).unsqueeze(1))
    rows = op.ReduceSum(is_later.cast(INT32), axes=[2], keepdims=0)
    # Each entry of padding has a spare place of its own.
    places = op.Where(rows < rows.index(count).cast(INT32), columns, entries).cast(INT64)
    places += rows.cast(INT64) * count
    blank = columns.zeros(layouts, count * count + columns.size(1))
    flat = op.ScatterElements(blank, places, op.Expand(rows.constant(1), op.Shape(places)), axis=1)
    return flat.slice(1, 0, count * count).reshape(layouts, count, count)
