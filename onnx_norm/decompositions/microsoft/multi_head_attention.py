"""Attention on queries, keys and values that are already projected."""

from __future__ import annotations

from lowering.common.dtypes import INT64
from onnx_norm.decompositions.microsoft._attention import (
    MASKED,
    attention_weights,
    merge_heads,
    note_missing_presents,
    overwritten,
    scaled_scores,
    split_heads,
)
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft, rank_of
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
    query, key, value = _biased_heads(query, key, value, bias, num_heads)
    if past_key is not None and past_value is not None:
        note_missing_presents(site)
        key, value = op.Concat(past_key, key, axis=2), op.Concat(past_value, value, axis=2)
    scores, held = scaled_scores(query, key, scale), 0 if past_key is None else past_key.size(2)
    weights = attention_weights(
        scores, score_bias, mask, mask_filter_value, held if unidirectional == 1 else None
    )
    return [merge_heads(weights @ value), key, value]


@microsoft("DecoderMaskedMultiHeadAttention", widen=True)
def decoder_masked_attention(
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None = None,
    score_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    past_length: Expr | None = None,
    beam_width: Expr | None = None,
    beams: Expr | None = None,
    bias: Expr | None = None,
    *,
    num_heads: int,
    scale: float = 0,
    mask_filter_value: float = MASKED,
    past_present_share_buffer: int = 0,
    output_qk: int = 0,
) -> list[Expr | None]:
    """One token attends to an encoder's keys, or to a cache of fixed length that it adds to."""
    if past_key is None and rank_of(key, "key") != 4:
        raise Uncovered("keys that are not split into heads, without a past")
    query, key, value = _biased_heads(query, key, value, bias, num_heads)
    presents: list[Expr | None] = [None, None]
    if past_key is not None:
        if past_value is None or past_length is None or not past_present_share_buffer:
            raise Uncovered("a past without past_present_share_buffer and past_sequence_length")
        held = past_length.reshape().cast(INT64)
        if held.elements is None:  # This checks that the cache has room, and so bounds the length.
            held = op.Gather(held.arange(past_key.size(2)), held)
        caches = [
            overwritten(past, x, held.reshape(1, 1))
            for past, x in ((past_key, key), (past_value, value))
        ]
        presents = [*caches]
        key, value = (x.slice(2, 0, held + 1) for x in caches)
        if beams is not None:
            width = held.index(1) if beam_width is None else beam_width.reshape().cast(INT64)
            key, value = (_along_beams(x, beams, width, held) for x in (key, value))
            if score_bias is not None:  # The kernel counts its rows by request, and not by beam.
                requests = (key.arange(key.size(0)) // width).minimum(score_bias.size(0) - 1)
                score_bias = op.Gather(score_bias, requests)
    scores = scaled_scores(query, key, scale)
    if score_bias is not None:
        scores += score_bias.slice(3, 0, key.size(2))
    if mask is not None:
        is_seen = mask.slice(1, 0, key.size(2)).unsqueeze(1, 2) > 0
        scores += op.Where(is_seen, scores.constant(0), mask_filter_value)
    y = merge_heads(op.Softmax(scores, axis=-1) @ value)
    return [y, *presents, scores if output_qk else None]


def _along_beams(cache: Expr, beams: Expr, width: Expr, held: Expr) -> Expr:
    """Takes each earlier token from the beam that `beams` names, and the new one from its own."""
    batch = cache.size(0)
    own = cache.arange(batch).unsqueeze(1)
    earlier = own // width * width + beams.reshape(batch, -1).slice(1, 0, held).cast(INT64)
    sources = op.Concat(earlier, own, axis=1)
    return op.GatherElements(cache, op.Expand(sources.unsqueeze(1, 3), op.Shape(cache)))


def _biased_heads(
    query: Expr, key: Expr, value: Expr, bias: Expr | None, num_heads: int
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
    return [query, key, value]
