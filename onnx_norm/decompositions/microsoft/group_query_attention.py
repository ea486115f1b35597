"""Causal attention in which several heads of queries share one of keys, with a cache.

The cache may be longer than what it holds, and each sequence has a length of its own.
"""

from __future__ import annotations

import math

from lowering.common.dtypes import INT64, finite_range
from onnx_norm.decompositions.microsoft._attention import (
    grouped_heads,
    grouped_mix,
    grouped_scores,
    note_missing_presents,
    rotated,
)
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft
from onnx_norm.options import BackendNeeds
from onnx_norm.report import Code
from onnx_norm.rewriter.expr import Expr, Size, op

_FIXED = {
    "k_quant_type": "NONE",
    "kv_cache_bit_width": 0,
    "sliding_window_cache": 0,
    "v_quant_type": "NONE",
}


@microsoft("GroupQueryAttention", widen=True, fixed=_FIXED)
def group_query_attention(
    query: Expr,
    key: Expr | None,
    value: Expr | None,
    past_key: Expr | None,
    past_value: Expr | None,
    last_places: Expr,
    total_length: Expr,
    cos: Expr | None = None,
    sin: Expr | None = None,
    positions: Expr | None = None,
    score_bias: Expr | None = None,
    sinks: Expr | None = None,
    k_scale: None = None,
    v_scale: None = None,
    q_norm_weight: None = None,
    k_norm_weight: None = None,
    counts: Expr | None = None,
    *,
    site: Site,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    qk_output: int = 0,
    scale: float = 0,
    softcap: float = 0,
    local_window_size: int = -1,
    smooth_softmax: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
) -> list[Expr | None]:
    """`qk_norm_epsilon` acts only with operands that this does not cover."""
    new, total = query.size(1), total_length.reshape().cast(INT64)
    query, key, value = grouped_heads(query, key, value, num_heads, kv_num_heads)
    held, added = 0 if past_key is None else past_key.size(2), key.size(2)
    if held != 0 and added != 0:
        note_missing_presents(site)
    columns = _columns(site, total, held, added)
    lengths = op.Gather(columns, last_places.reshape(-1, 1)) + 1  # This checks their range.
    # A first prompt is padded on the right. Later steps follow on from each sequence's own end.
    is_prompt = op.Equal(total - new, 0)
    if counts is None:
        starts = op.Where(is_prompt, 0, op.Max(lengths - new, 0))
        ends = starts + new
    else:
        starts, ends = op.Max(lengths - op.Max(counts, 0).reshape(-1, 1).cast(INT64), 0), lengths
    rows = starts + query.arange(new)
    if do_rotary == 1:
        if cos is None or sin is None:
            raise Uncovered("do_rotary without cos_cache and sin_cache")
        angles = rows if positions is None else _positions(positions, rows, is_prompt, counts)
        if counts is not None:  # Padding may lie past the tables.
            angles = op.Where(rows < lengths, angles, 0)
        query = rotated(query, angles, cos, sin, rotary_interleaved)
        if added != 0:
            angles = angles if added == new else angles.slice(1, 0, added)
            key = rotated(key, angles, cos, sin, rotary_interleaved)
    key, value = (
        _cache(past, x, starts, ends, lengths, columns)
        for past, x in ((past_key, key), (past_value, value))
    )

    scores = grouped_scores(query, key, scale)
    if softcap > 0:
        scores = softcap * op.Tanh(scores / softcap)
    if score_bias is not None:
        scores += op.Gather(score_bias, op.Min(columns, score_bias.size(3) - 1), axis=3)
    limits = op.Min(rows + 1, lengths) if causal else lengths
    is_seen = columns < limits.unsqueeze(1, 3)
    if local_window_size >= 0:
        is_seen &= columns > rows.unsqueeze(1, 3) - local_window_size
    # On ONNX Runtime's flash path a bias of the lowest float hides a key. On the other it does not.
    is_flash = softcap <= 0 and not qk_output
    hidden = finite_range(scores.dtype)[0] if is_flash or score_bias is None else -math.inf
    masked = op.Where(is_seen, scores, hidden)
    weights = _softmax(masked, sinks, smooth_softmax == 1)
    if local_window_size >= 0 or score_bias is not None:  # A row that sees nothing gives zeros.
        weights = op.Where(op.LessOrEqual(masked, hidden), 0, weights)
    shown = {1: scores, 2: weights}.get(qk_output)
    y = grouped_mix(weights, value)
    if shown is not None and site.needs(3):
        return [y, key, value, op.Where(is_seen, shown, 0).slice(3, 0, total)]
    return [y, key, value]


def _positions(given: Expr, rows: Expr, is_prompt: Expr, counts: Expr | None) -> Expr:
    """ONNX Runtime reads positions as flat memory, and for a first prompt only the very first."""
    flat, batch, new = given.reshape(-1), rows.size(0), rows.size(1)
    own = flat.slice(0, 0, batch * new).reshape(batch, new)
    return op.Where(is_prompt, rows + flat.at(0, 0), own) if counts is None else own


def _columns(site: Site, total: Expr, held: Size, added: Size) -> Expr:
    """Returns the cache's places, as many as the greater of the total and the past's length.

    Where no shape may depend on data, that number is foretold, and the total is held to it.
    """
    backend = site.context.options.backend
    if backend is None or backend.data_dependent_shapes or total.elements is not None:
        return total.arange(op.Max(total, held))
    if backend.bounded_shapes and any(map(site.needs, (1, 2, 3))) and _has_varying_input(site):
        return total.arange(op.Max(total, held))
    if not any(map(site.needs, (1, 2, 3))):  # Then places to spare do no harm.
        return total.arange(held + added)
    if not isinstance(held, int) or not isinstance(added, int):
        return total.arange(op.Max(total, held))  # The back end refuses this.
    length = _foretold_length(site, backend, held, added)
    if length < held:
        raise ValueError(f"a present of length {length} cannot hold a past of {held}")
    # Each look-up gives 0, and fails for other totals. TOSA makes that a range of its input.
    zeros = op.Gather(total.zeros(length), total - 1)
    if length > held:
        zeros += op.Gather(total.vector(0), total - (length + 1))
    return total.arange(length) + zeros


def _has_varying_input(site: Site) -> bool:
    return any(x.shape is None or not x.shape.is_static() for x in site.context.model.graph.inputs)


def _foretold_length(site: Site, backend: BackendNeeds, held: int, added: int) -> int:
    shape, total = site.node.outputs[1].shape, site.node.inputs[6]
    if shape is not None and len(shape) == 4 and isinstance(declared := shape[2], int):
        return declared
    stated = site.context.options.ranges.get(str(total and total.name))
    if stated is not None and (stated.high <= held or stated.low == stated.high):
        return max(held, int(stated.high))
    remedy = "declare the length of its present, or fix total_sequence_length with --range"
    if backend.name == "stablehlo":  # It can neither stop a run nor bound an input.
        raise Uncovered(f"a cache of unknown length: {remedy}")
    reason = "its cache must grow by the new tokens, and total_sequence_length must say so"
    site.context.warn(site.node, Code.BOUNDARY, reason, f"For a cache of fixed length, {remedy}.")
    return held + added


def _cache(
    past: Expr | None, new: Expr, starts: Expr, ends: Expr, lengths: Expr, columns: Expr
) -> Expr:
    """Returns for each sequence its past up to `starts`, then `new` up to `ends`, then zeros.

    If `new` is empty, the cache is another layer's, whose past has all `lengths` tokens already.
    """
    held = 0 if past is None else past.size(2)
    is_shared = op.Equal(new.index(new.size(2)), 0)
    starts, ends = op.Where(is_shared, lengths, starts), op.Where(is_shared, lengths, ends)
    joined = new if past is None else op.Concat(past, new, axis=2)
    batch, heads, length = new.size(0), new.size(1), held + new.size(2)
    sources = op.Min(op.Where(columns < starts, columns, columns - starts + held), length - 1)
    firsts = (new.arange(batch * heads) * length).reshape(batch, heads, 1)
    rows = joined.reshape(batch * heads * length, new.size(3))
    found = op.Gather(rows, firsts + sources.unsqueeze(1))
    return op.Where((columns < ends).unsqueeze(1, 3), found, 0)


def _softmax(scores: Expr, sinks: Expr | None, is_smooth: bool) -> Expr:
    """A sink is one more score for each head, which takes a share and gives nothing."""
    if sinks is None and not is_smooth:
        return op.Softmax(scores, axis=-1)
    extra = scores.constant(0) if sinks is None else sinks.reshape(-1, 1, 1)
    greatest = op.Max(op.ReduceMax(scores, axes=[-1]), extra)
    shares = op.Exp(scores - greatest)
    return shares / (op.ReduceSum(shares, axes=[-1]) + op.Exp(extra - greatest))
