"""com.microsoft's attention operators, and its rotary embedding."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lowering.common.dtypes import Array
from onnx_norm.generator.draft import Draft, Misfit, Operand
from onnx_norm.generator.microsoft import HALF_OR_FLOAT, family, loose_flag, node, optional
from onnx_norm.generator.quantization import BYTES, codes, zero_point

_TABLE_ROWS = 16


def _mask(d: Draft, batch: int, queries: int, keys: int) -> Operand | None:
    if d.chance(0.3):
        return None
    beyond = d.pick(0, 0, 1)
    if d.chance(0.4):  # Ends, then perhaps starts.
        count = d.pick(batch, 2 * batch, 3 * batch + 2)
        return d.input(d.between([count], -beyond, keys + beyond, np.int32))
    shape = d.pick([batch, keys], [batch, keys], [batch, 1], [batch, queries, keys])
    return d.input(d.between(shape, -beyond, 1 + beyond, np.int32))


def _score_bias(d: Draft, shape: list[int], dtype: Any) -> Operand | None:
    """Exporters write a mask as a bias of the lowest float, or of minus infinity."""
    if d.chance(0.6):
        return None
    bias = d.values([d.pick(1, shape[0]), d.pick(1, shape[1]), *shape[2:]], dtype)
    if dtype == np.float32 and d.chance(0.5):
        bias[bias > d.pick(0, -2)] = d.pick(np.finfo(dtype).min, -np.inf)
    return d.input(bias)


def _options(d: Draft, heads: int) -> dict[str, Any]:
    """Beside the default filter value, -10000, a row that is all masked keeps only three digits."""
    return {
        "num_heads": heads,
        "unidirectional": loose_flag(d),
        "scale": d.maybe(0.0, 0.3, -0.2),
        "mask_filter_value": d.pick(-2.0, -30.0, 0.0, -np.inf, float(np.finfo(np.float32).min)),
    }


@family("Attention QAttention", weight=2)
def attention(d: Draft, op: str) -> None:
    is_quantized = op == "QAttention"
    x = d.data([3], (np.uint8,) if is_quantized else HALF_OR_FLOAT, least=1, most=4)
    (batch, length, width), heads, size = x.shape, d.integer(1, 3), d.integer(1, 4)
    dtype, held = np.float32 if is_quantized else x.dtype, d.maybe(0, 1, 3)
    past = None if held is None else d.tensor([2, batch, heads, held, size], dtype)
    keys, widths = length + (held or 0), [heads * size] * 3
    options = _options(d, heads) | {"results": 2 if past else d.integer(1, 2)}
    mask = _mask(d, batch, length, keys)
    if is_quantized:
        weights, columns = codes(d, [width, sum(widths)], d.pick(*BYTES)), d.pick([], [sum(widths)])
        scales = [d.parameter(d.between(shape, 0.01, 0.1, dtype)) for shape in ([], columns)]
        zeros = d.maybe(zero_point(d, x.dtype)), d.maybe(zero_point(d, weights.dtype, columns))
        node(d, op, x, weights, d.tensor([sum(widths)]), *scales, mask, *zeros, past, **options)
        return
    if options["results"] == 1 and d.chance(0.5):
        widths[2], options["qkv_hidden_sizes"] = heads * d.integer(1, 4), widths
    weights = d.given(d.between([width, sum(widths)], -0.5, 0.5, dtype))
    score_bias = _score_bias(d, [batch, heads, length, keys], dtype)
    node(d, op, x, weights, optional(d, [sum(widths)], dtype), mask, past, score_bias, **options)


@family("MultiHeadAttention", weight=2)
def multi_head_attention(d: Draft, op: str) -> None:
    query = d.data([3], HALF_OR_FLOAT, least=1, most=6)
    (batch, length, width), dtype = query.shape, query.dtype
    heads = d.pick(*(n for n in (1, 2, 3) if width % n == 0))
    sizes, new = [width // heads, d.pick(width // heads, 2)], d.pick(length, d.integer(1, 4))
    is_split, held = d.chance(0.25), d.maybe(0, 1, 3)
    shapes = [[batch, heads, new, n] if is_split else [batch, new, heads * n] for n in sizes]
    keys = new + (held or 0)
    node(
        d,
        op,
        query,
        *(d.tensor(shape, dtype) for shape in shapes),
        optional(d, [width + heads * sum(sizes)], dtype),
        _mask(d, batch, length, keys),
        _score_bias(d, [batch, heads, length, keys], dtype),
        *(() if held is None else (d.tensor([batch, heads, held, n], dtype) for n in sizes)),
        results=d.pick(1, 3) if held is None else 3,
        **_options(d, heads),
    )


@family("RotaryEmbedding", weight=2)
def rotary_embedding(d: Draft, op: str) -> None:
    batch, length, heads, half = d.integer(1, 3), d.integer(0, 4), d.integer(1, 3), d.integer(1, 4)
    dtype, turned = d.pick(*HALF_OR_FLOAT), d.maybe(0, 2 * d.integer(1, half))
    shape = d.pick([batch, length, heads * 2 * half], [batch, heads, length, 2 * half])
    columns = d.pick(half, turned // 2) if turned else half
    node(
        d,
        op,
        d.input(d.values(shape, dtype)),
        d.input(d.between(d.pick([batch, length], [1], []), 0, 9, np.int64)),
        *(d.tensor([_TABLE_ROWS, columns], dtype) for _ in range(2)),
        interleaved=loose_flag(d),
        num_heads=d.pick(heads, heads, None),
        rotary_embedding_dim=turned,
        scale=d.maybe(0.5),
        is_packed_batching=d.maybe(0, 1),
    )


class _Step(NamedTuple):
    """One call of a decoder: how many queries, new keys and past keys it has."""

    queries: int
    added: int
    held: int | None
    total: int
    lengths: Array
    counts: Array | None = None


def _step(d: Draft) -> _Step:
    kind = d.pick("prompt", "prompt", "token", "chunk", "counted", "shared")
    batch, new, held = d.integer(1, 3), 1 if kind == "token" else d.integer(1, 4), d.integer(1, 6)

    def up_to(total: int) -> Array:
        return d.between([batch], d.pick(1, total), total, np.int32)

    if kind == "prompt":
        return _Step(new, new, d.pick(None, 0, new, new + 2), new, up_to(new))
    if kind == "counted":
        counts = d.between([batch], 1, new, np.int32)
        total = d.pick(held + new, max(held, new))
        return _Step(new, new, held, total, up_to(held) - d.pick(0, 1) + counts, counts)
    if kind == "shared":
        new = min(new, held)
        return _Step(new, 0, held, total := d.integer(new, held), up_to(total))
    batch = 1 if kind == "chunk" else batch
    return _Step(new, new, held, total := d.pick(held + new, d.integer(new, held)), up_to(total))


@family("GroupQueryAttention", weight=4)
def group_query_attention(d: Draft, op: str) -> None:
    step, groups, size, dtype = _step(d), d.integer(1, 2), d.pick(16, 32), d.pick(*HALF_OR_FLOAT)
    batch, heads = len(step.lengths), groups * d.integer(1, 2)
    shapes = [[batch, step.queries, heads * size], *[[batch, step.added, groups * size]] * 2]
    if step.added and d.chance(0.3):
        shapes = [[batch, step.queries, (heads + 2 * groups) * size]]
    projected = [d.input(d.between(shape, -1, 1, dtype)) for shape in shapes]
    cache = [batch, groups, step.held or 0, size]
    rotates, columns, shown = loose_flag(d), d.pick(8, size // 2), d.pick(None, None, None, 1, 2)
    positions = d.between([batch, step.queries + d.pick(0, 0, 1)], 0, 9, np.int64)
    tables = d.between([2, _TABLE_ROWS, columns], -1, 1, dtype)
    window = d.maybe(-1, 0, 1, 2, 3)
    if step.counts is None and (step.lengths < step.queries).any() and window not in (None, -1):
        raise Misfit("ONNX Runtime's two paths disagree on the window of a row of padding")
    score_bias = _score_bias(d, [batch, heads, step.queries, step.total], dtype)
    if score_bias and (score_bias.array == np.finfo(np.float32).min).any() and step.queries == 1:
        raise Misfit("for one query, it may take either path, and they disagree on a masked row")
    [y, *_] = node(
        d,
        op,
        *[*projected, None, None][:3],
        *(None if step.held is None else d.input(d.values(cache, dtype)) for _ in range(2)),
        d.input((step.lengths - 1).reshape(d.pick([batch], [batch, 1]))),
        d.given(np.full(d.pick([], [1]), step.total, np.int32)),
        *(d.stored(table) if rotates else None for table in tables),
        d.input(positions) if d.chance(0.3) else None,
        score_bias,
        d.tensor([heads], dtype) if d.chance(0.2) else None,
        *[None] * 4,
        None if step.counts is None else d.input(step.counts),
        num_heads=heads,
        kv_num_heads=groups,
        causal=d.pick(None, None, 1, 0),
        do_rotary=rotates,
        rotary_interleaved=loose_flag(d),
        local_window_size=window,
        scale=d.maybe(0.0, 0.3),
        softcap=d.pick(None, None, 0.0, 1.5),
        smooth_softmax=d.pick(None, None, 0, 1),
        qk_output=shown,
        results=4 if shown else 3,
    )
    if step.counts is not None and (least := int(step.counts.min())) < step.queries:
        d.node("Slice", y, starts=[0], ends=[least], axes=[1])  # The other rows are unspecified.
