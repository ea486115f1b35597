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


def scaled_scores(query: Expr, key: Expr, scale: float) -> Expr:
    """A scale of 0 stands for the usual one."""
    scores, size = query @ key.transpose(0, 1, 3, 2), query.size(3)
    if scale:
        return scores * scale
    if isinstance(size, int):
        return scores * (1 / math.sqrt(size))
    return scores / op.Sqrt(size.cast(query.dtype))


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
    half, size = cos.size(1), x.size(3)
    cos, sin = (op.Gather(table, positions).widened().unsqueeze(1) for table in (cos, sin))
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
