"""Attention on queries, keys and values that are already projected."""

from __future__ import annotations

from onnx_norm.decompositions.microsoft._attention import (
    MASKED,
    attention_weights,
    merge_heads,
    note_missing_presents,
    scaled_scores,
    split_heads,
)
from onnx_norm.decompositions.registry import Site, microsoft, rank_of
from onnx_norm.rewriter.expr import Expr, op


@microsoft("MultiHeadAttention", widen=True)
def multi_head_attention(
    query: Expr,
    key: Expr,
    value: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    score_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    *,
    site: Site,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = MASKED,
) -> list[Expr]:
    width = query.size(2)
    if bias is not None:
        query += bias.slice(0, 0, width)
    query = split_heads(query, num_heads)
    if rank_of(key, "key") == 3:  # Otherwise they are split already, and have their bias.
        if bias is not None:
            key += bias.slice(0, width, 2 * width)
            value += bias.slice(0, 2 * width, bias.size(0))
        key, value = split_heads(key, num_heads), split_heads(value, num_heads)
    if past_key is not None and past_value is not None:
        note_missing_presents(site)
        key, value = op.Concat(past_key, key, axis=2), op.Concat(past_value, value, axis=2)
    scores, held = scaled_scores(query, key, scale), 0 if past_key is None else past_key.size(2)
    weights = attention_weights(
        scores, score_bias, mask, mask_filter_value, held if unidirectional == 1 else None
    )
    return [merge_heads(weights @ value), key, value]
