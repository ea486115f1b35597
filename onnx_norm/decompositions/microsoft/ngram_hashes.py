"""Hashes of each token with those before it, which index Engram's tables of n-grams."""

from __future__ import annotations

from lowering.common.dtypes import BOOL
from onnx_norm.decompositions.microsoft._common import plus
from onnx_norm.decompositions.microsoft._requests import History, Requests
from onnx_norm.decompositions.registry import microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("NGramHashMapping")
def ngram_hashes(
    ids: Expr,
    multipliers: Expr,
    moduli: Expr,
    past: Expr | None = None,
    head_offsets: Expr | None = None,
    eos: Expr | None = None,
    segments: Expr | None = None,
    *,
    max_ngram_size: int,
    n_head_per_ngram: int,
    pad_id: int,
    reset_on_eos: int = 0,
) -> list[Expr]:
    batch, length, reach = ids.size(0), ids.size(1), max_ngram_size - 1
    requests, blank = Requests.of_equal_length(ids, batch, length), _blank(ids, eos, pad_id)
    history = _history(requests, past, ids.reshape(-1), blank, reach)
    parts = None if segments is None else _segments(requests, None, segments.reshape(-1), reach)
    window = _window(history, parts, reach, blank, bool(reset_on_eos) and eos is not None)
    hashes = plus(_hashes(window, multipliers, moduli, n_head_per_ngram), head_offsets)
    return [hashes.reshape_to(batch, length, reach * n_head_per_ngram), history.last()]


@microsoft("VarlenNGramHashMapping")
def packed_ngram_hashes(
    ids: Expr,
    multipliers: Expr,
    moduli: Expr,
    offsets: Expr,
    past: Expr | None = None,
    head_offsets: Expr | None = None,
    eos: Expr | None = None,
    segments: Expr | None = None,
    past_segments: Expr | None = None,
    capture_counts: Expr | None = None,
    *,
    max_ngram_size: int,
    n_head_per_ngram: int,
    pad_id: int,
    reset_on_eos: int = 0,
    state_update_capacity: int = 0,
) -> list[Expr | None]:
    requests, reach = Requests.between(offsets, ids.size(0)), max_ngram_size - 1
    blank = _blank(ids, eos, pad_id)
    history = _history(requests, past, ids, blank, reach)
    parts = None if segments is None else _segments(requests, past_segments, segments, reach)
    window = _window(history, parts, reach, blank, bool(reset_on_eos) and eos is not None)
    hashes = plus(_hashes(window, multipliers, moduli, n_head_per_ngram), head_offsets)
    if capture_counts is None:
        updates = ids.zeros(requests.starts.size(0), 0, reach)
    else:
        states = op.Concat(*(history.before(n).unsqueeze(1) for n in range(reach)[::-1]), axis=1)
        updates = requests.captured(states, capture_counts, state_update_capacity, pad_id)
    return [hashes, history.last(), None if parts is None else parts.last(), updates]


def _blank(ids: Expr, eos: Expr | None, pad_id: int) -> Expr:
    """Returns the id that stands for a token which is missing or out of sight."""
    return ids.constant(pad_id) if eos is None else eos.reshape()


def _history(requests: Requests, past: Expr | None, x: Expr, filler: Expr, reach: int) -> History:
    if reach < 1:
        raise ValueError("max_ngram_size is less than 2")
    if past is None:
        past = op.Expand(filler, x.vector(requests.starts.size(0), reach))
    return History(requests, past, x)


def _segments(requests: Requests, past: Expr | None, segments: Expr, reach: int) -> History:
    """Without segments of its own, the past is in that of the request's first token."""
    firsts = op.Gather(segments, requests.starts).unsqueeze(1)
    return _history(requests, past, segments, firsts, reach)


def _window(
    ids: History, segments: History | None, reach: int, blank: Expr, stops_at_blank: bool
) -> list[Expr]:
    """Returns each token and those before it, which are blank from the nearest boundary on."""
    window, is_cut = [ids.before(0)], blank.constant(False, BOOL)
    for distance in range(1, reach + 1):
        earlier = ids.before(distance)
        if stops_at_blank:
            is_cut |= earlier.eq(blank)
        if segments is not None:
            is_cut |= ~segments.before(distance).eq(segments.before(0))
        can_cut = stops_at_blank or segments is not None
        window.append(op.Where(is_cut, blank, earlier) if can_cut else earlier)
    return window


def _hashes(window: list[Expr], multipliers: Expr, moduli: Expr, heads: int) -> Expr:
    """Returns [token, head], with so many heads for each length from 2 on. Products wrap."""
    mix, hashes = window[0] * multipliers.at(0, 0), []
    for distance, ids in enumerate(window[1:], 1):
        mix = op.BitwiseXor(mix, ids * multipliers.at(0, distance))
        own = moduli.slice(0, (distance - 1) * heads, distance * heads)
        hashes.append(op.Mod(mix.unsqueeze(1), own))
    return op.Concat(*hashes, axis=1)
