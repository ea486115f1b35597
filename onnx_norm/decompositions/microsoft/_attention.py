"""The steps of attention. Heads are laid out as [batch, heads, sequence, size]."""

from __future__ import annotations

import math

from lowering.common.dtypes import finite_range
from onnx_norm.decompositions.microsoft._common import plus, runtime_differs
from onnx_norm.decompositions.registry import Site, Uncovered, rank_of
from onnx_norm.rewriter.expr import Expr, Size, op

MASKED = -10000.0


def split_heads(x: Expr, heads: int) -> Expr:
    return x.reshape(0, 0, heads, x.size(2) // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Expr) -> Expr:
    return x.transpose(0, 2, 1, 3).reshape(0, 0, x.size(1) * x.size(3))


def grouped_heads(
    query: Expr, key: Expr | None, value: Expr | None, heads: int, groups: int
) -> list[Expr]:
    """Returns queries, keys and values by head. Without the others, `query` holds all three."""
    if key is not None and value is not None:
        return [split_heads(query, heads), split_heads(key, groups), split_heads(value, groups)]
    ends = (heads, heads + groups, heads + 2 * groups)
    packed = split_heads(query, ends[-1])
    return [packed.slice(1, start, end) for start, end in zip((0, *ends), ends, strict=False)]


def scaled(x: Expr, scale: float, head_size: Size) -> Expr:
    """A scale of 0 stands for the usual one."""
    if scale:
        return x * scale
    if isinstance(head_size, int):
        return x * (1 / math.sqrt(head_size))
    return x / op.Sqrt(head_size.cast(x.dtype))


def scaled_scores(query: Expr, key: Expr, scale: float) -> Expr:
    return scaled(query @ key.transpose(0, 1, 3, 2), scale, query.size(3))


def grouped_scores(query: Expr, key: Expr, scale: float) -> Expr:
    """The queries of a group are stacked, so that its keys need not be repeated."""
    scores = scaled_scores(_stacked(query, key.size(1)), key, scale)
    return scores.reshape(0, query.size(1), query.size(2), key.size(2))


def grouped_mix(weights: Expr, value: Expr) -> Expr:
    """Returns the weighted sums of the values that each group shares, with the heads merged."""
    y = _stacked(weights, value.size(1)) @ value
    return merge_heads(y.reshape(0, weights.size(1), weights.size(2), value.size(3)))


def _stacked(x: Expr, groups: Size) -> Expr:
    return x.reshape(0, groups, x.size(1) // groups * x.size(2), x.size(3))


def overwritten(cache: Expr, new: Expr, starts: Expr) -> Expr:
    """Returns a cache of fixed length, with `new` from each sequence's start on, [batch, 1]."""
    places, count = cache.arange(cache.size(2)) - starts, new.size(2)
    sources = places.maximum(0).minimum(count - 1)
    sequences = new.arange(new.size(0)).unsqueeze(1)
    rows = new.transpose(0, 2, 1, 3).reshape(-1, new.size(1), new.size(3))
    found = op.Gather(rows, sequences * count + sources).transpose(0, 2, 1, 3)
    return op.Where(places.eq(sources).unsqueeze(1, 3), found, cache)


def note_missing_presents(site: Site) -> None:
    """Call this for a node that appends to a past."""
    if sum(bool(result.name) for result in site.node.outputs[1:3]) < 2:
        runtime_differs(site, "reads the past only if the node has both present outputs")


def attention_weights(
    scores: Expr, score_bias: Expr | None, mask: Expr | None, penalty: float, past: Size | None
) -> Expr:
    """The weights are causal if `past` is given: the number of keys before the first query's.

    Masks are added, as in ONNX Runtime. That decides a row in which every score is hugely negative.
    """
    terms = None
    if mask is not None:
        terms = op.Where(_is_unmasked(mask, scores), scores.constant(0), penalty)
    if past is not None:
        rows = scores.arange(count := scores.size(2)).unsqueeze(1)
        # The last query sees every key, even if there are more keys than queries.
        is_later = (scores.arange(scores.size(3)) > rows + past) & (rows < count - 1)
        lowest = finite_range(scores.dtype)[0]
        terms = op.Where(is_later, lowest, scores.constant(0) if terms is None else terms)
    if score_bias is not None:
        terms = plus(score_bias, terms)
    return op.Softmax(plus(scores, terms), axis=-1)


def _is_unmasked(mask: Expr, scores: Expr) -> Expr:
    """The mask has each sequence's end and perhaps its start, or is positive for what is seen."""
    rank = rank_of(mask, "mask")
    if rank == 1:
        batch, places = scores.size(0), mask.arange(scores.size(3)).cast(mask.dtype)
        is_seen = places < mask.slice(0, 0, batch).unsqueeze(1)
        if not isinstance(batch, int) or mask.size(0) != batch:
            starts = op.Concat(mask, mask.zeros(batch), axis=0).slice(0, batch, 2 * batch)
            has_starts = op.Equal(mask.index(mask.size(0)), 2 * batch)
            is_seen &= ~(places < op.Where(has_starts, starts, 0).unsqueeze(1))
        return is_seen.unsqueeze(1, 2)
    if rank not in (2, 3):
        raise Uncovered(f"a mask of rank {rank}")
    return (mask > 0).unsqueeze(*range(1, 5 - rank))


def rotated(x: Expr, positions: Expr, cos: Expr, sin: Expr, interleaved: int) -> Expr:
    """Turn pairs of each head's first elements by the angles of `positions`, [batch, sequence]."""
    cos, sin = (op.Gather(table, positions).widened() for table in (cos, sin))
    return turned(x, cos, sin, interleaved)


def turned(x: Expr, cos: Expr, sin: Expr, interleaved: int) -> Expr:
    """As `rotated`, given each token's own cosines and sines, [batch, sequence, pairs]."""
    half, size = cos.size(-1), x.size(3)
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    if interleaved == 1:
        pairs = x.slice(3, 0, 2 * half).reshape(0, 0, 0, half, 2)
        a, b = pairs.at(4, 0), pairs.at(4, 1)
    else:
        a, b = x.slice(3, 0, half), x.slice(3, half, 2 * half)
    parts = [a * cos - b * sin, b * cos + a * sin]
    if interleaved == 1:
        parts = [op.Concat(*(y.unsqueeze(4) for y in parts), axis=4).reshape(0, 0, 0, 2 * half)]
    if not isinstance(size, int) or size != 2 * half:
        parts.append(x.slice(3, 2 * half, size))
    return op.Concat(*parts, axis=3)
