"""Self-attention with its projections, whose weights are floats or quantized."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnx_norm.decompositions.microsoft._attention import (
    MASKED,
    attention_weights,
    merge_heads,
    scaled_scores,
    split_heads,
)
from onnx_norm.decompositions.microsoft._common import plus
from onnx_norm.decompositions.microsoft._quantized import real_product
from onnx_norm.decompositions.registry import microsoft
from onnx_norm.rewriter.expr import Expr, Size, op

_FIXED = {"do_rotary": 0, "past_present_share_buffer": 0, "rotary_embedding_dim": 0}


@microsoft("Attention", widen=True, fixed=_FIXED)
def attention(
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    score_bias: Expr | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = MASKED,
) -> list[Expr | None]:
    projected = plus(x @ weights, bias)
    options = _Options(num_heads, unidirectional, scale, mask_filter_value, qkv_hidden_sizes)
    return _attend(projected, weights.size(1), mask, past, score_bias, options)


@microsoft("QAttention", widen=True, fixed=_FIXED)
def quantized_attention(
    x: Expr,
    weights: Expr,
    bias: Expr,
    x_scale: Expr,
    weights_scale: Expr,
    mask: Expr | None = None,
    x_zero: Expr | None = None,
    weights_zero: Expr | None = None,
    past: Expr | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = MASKED,
) -> list[Expr | None]:
    projected = real_product(x, x_scale, x_zero, weights, weights_scale, weights_zero) + bias
    options = _Options(num_heads, unidirectional, scale, mask_filter_value)
    return _attend(projected, weights.size(1), mask, past, None, options)


class _Options(NamedTuple):
    heads: int
    is_causal: int
    scale: float
    penalty: float
    widths: Sequence[int] = ()


def _attend(
    projected: Expr,
    width: Size,
    mask: Expr | None,
    past: Expr | None,
    score_bias: Expr | None,
    options: _Options,
) -> list[Expr | None]:
    widths: Sequence[Size] = options.widths or [width // 3] * 3
    q, k, v = widths
    query, key, value = (
        split_heads(projected.slice(2, start, end), options.heads)
        for start, end in ((0, q), (q, q + k), (q + k, q + k + v))
    )
    if past is not None:
        key = op.Concat(past.at(0, 0), key, axis=2)
        value = op.Concat(past.at(0, 1), value, axis=2)
    scores, held = scaled_scores(query, key, options.scale), 0 if past is None else past.size(3)
    weights = attention_weights(
        scores,
        score_bias,
        _unless_one_column(mask),
        options.penalty,
        held if options.is_causal == 1 else None,
    )
    y = merge_heads(weights @ value)
    if options.widths and k != v:
        return [y]
    return [y, op.Concat(key.unsqueeze(0), value.unsqueeze(0), axis=0)]


def _unless_one_column(mask: Expr | None) -> Expr | None:
    """ONNX Runtime drops a mask that is the same for every key."""
    if mask is None or mask.rank != 2:
        return mask
    if isinstance(width := mask.size(1), int):
        return None if width == 1 else mask
    return op.Where(op.Equal(width, 1), 1, mask)
