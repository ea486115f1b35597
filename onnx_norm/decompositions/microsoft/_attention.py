"""The steps of attention. Heads are laid out as [batch, heads, sequence, size]."""

from __future__ import annotations

import math

from lowering.common.dtypes import finite_range
from onnx_norm.decompositions.registry import Uncovered, rank_of
from onnx_norm.rewriter.expr import Expr, Size, op

MASKED = -10000.0


def split_heads(x: Expr, heads: int) -> Expr:
    return x.reshape(0, 0, heads, x.size(2) // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Expr) -> Expr:
    return x.transpose(0, 2, 1, 3).reshape(0, 0, x.size(1) * x.size(3))


def scaled_scores(query: Expr, key: Expr, scale: float) -> Expr:
    """A scale of 0 stands for the usual one."""
    scores, size = query @ key.transpose(0, 1, 3, 2), query.size(3)
    if scale:
        return scores * scale
    if isinstance(size, int):
        return scores * (1 / math.sqrt(size))
    return scores / op.Sqrt(size.cast(query.dtype))


def only_where(is_seen: Expr, scores: Expr) -> Expr:
    return op.Where(is_seen, scores, finite_range(scores.dtype)[0])


def masked(scores: Expr, mask: Expr | None, penalty: float) -> Expr:
    """The mask has each sequence's end and perhaps its start, or is positive for what is seen."""
    if mask is None:
        return scores
    rank = rank_of(mask, "mask")
    if rank == 1:
        batch, places = scores.size(0), mask.arange(scores.size(3)).cast(mask.dtype)
        is_seen = places < mask.slice(0, 0, batch).unsqueeze(1)
        if not isinstance(batch, int) or mask.size(0) != batch:
            starts = op.Concat(mask, mask.zeros(batch), axis=0).slice(0, batch, 2 * batch)
            has_starts = op.Equal(mask.index(mask.size(0)), 2 * batch)
            is_seen &= ~(places < op.Where(has_starts, starts, 0).unsqueeze(1))
        is_seen = is_seen.unsqueeze(1, 2)
    elif rank == 2:
        if mask.size(1) == 1:  # It is the same for every key.
            return scores
        is_seen = (mask > 0).unsqueeze(1, 2)
    elif rank == 3:
        is_seen = (mask > 0).unsqueeze(1)
    else:
        raise Uncovered(f"a mask of rank {rank}")
    return scores + op.Where(is_seen, scores.constant(0), penalty)


def causal(scores: Expr, past: Size) -> Expr:
    """The last query sees every key, even if there are more keys than queries."""
    count = scores.size(2)
    rows = scores.arange(count).unsqueeze(1)
    is_hidden = (scores.arange(scores.size(3)) > rows + past) & (rows < count - 1)
    return only_where(~is_hidden, scores)


def rotated(x: Expr, positions: Expr, cos: Expr, sin: Expr, interleaved: int) -> Expr:
    """Turn pairs of each head's first elements by the angles of `positions`, [batch, sequence]."""
    half, size = cos.size(1), x.size(3)
    cos, sin = (op.Gather(table, positions).widened().unsqueeze(1) for table in (cos, sin))
    if interleaved:
        pairs = x.slice(3, 0, 2 * half).reshape(0, 0, 0, half, 2)
        a, b = pairs.at(4, 0), pairs.at(4, 1)
    else:
        a, b = x.slice(3, 0, half), x.slice(3, half, 2 * half)
    parts = [a * cos - b * sin, b * cos + a * sin]
    if interleaved:
        parts = [op.Concat(*(y.unsqueeze(4) for y in parts), axis=4).reshape(0, 0, 0, 2 * half)]
    if not isinstance(size, int) or size != 2 * half:
        parts.append(x.slice(3, 2 * half, size))
    return op.Concat(*parts, axis=3)
