"""com.microsoft's expert layers, recurrent attention, gates and hashes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_norm.generator.draft import FLOAT, Draft, Operand
from onnx_norm.generator.microsoft import HALF_OR_FLOAT, family, node, optional


def _coarse(d: Draft, shape: Sequence[int]) -> Operand:
    """Returns scores that tie often, and otherwise differ by more than rounding."""
    return d.input(d.between(shape, -3, 3, np.int32).astype(np.float32) / 2)


def _bounded(d: Draft, shape: Sequence[int], low: float = -1, high: float = 1) -> Operand:
    return d.given(d.between(shape, low, high, np.float32))


def _offsets(d: Draft, lengths: Sequence[int]) -> Operand:
    return d.given(np.cumsum([0, *lengths]).astype(np.int32))


def _capture(d: Draft, requests: int) -> tuple[int | None, Operand | None]:
    """Returns a state_update_capacity and its counts, or neither."""
    if d.chance(0.6):
        return None, None
    return d.integer(1, 3), d.given(d.between([requests], -1, 4, np.int32))


@family("MoE QMoE")
def experts(d: Draft, op: str) -> None:
    count, leading = d.integer(1, 5), d.integers(d.integer(1, 2), 1, 4)
    bits, block = d.pick((2, None), (4, None), (8, None), (4, 16))
    hidden, inner = ((block or 4) * d.integer(1, 2) for _ in range(2))
    activation = d.maybe("relu", "gelu", "silu", "identity", "swiglu")
    attributes: dict[str, Any] = {"k": d.integer(1, count), "normalize_routing_weights": d.flag()}
    if activation == "swiglu":
        attributes |= {"swiglu_fusion": 1, "swiglu_limit": d.maybe(0.5)}
        attributes |= {"activation_alpha": d.maybe(1.7), "activation_beta": d.maybe(1.0)}
    operands: list[Operand | None] = [
        _bounded(d, [*leading, hidden]),
        _coarse(d, [int(np.prod(leading)), count]),
    ]
    for rows, columns in ((inner * (2 if activation == "swiglu" else 1), hidden), (hidden, inner)):
        if op == "MoE":
            operands.append(_bounded(d, [count, rows, columns]))
        else:
            shape = [count, rows, columns // block] if block else [count, rows]
            operands.append(d.tensor([count, rows, columns * bits // 8], np.uint8))
            operands.append(_bounded(d, shape, 0, 2.0**-bits))
        operands.append(optional(d, [count, rows]))
    if op == "QMoE":
        attributes |= {"expert_weight_bits": bits, "block_size": block}
    node(d, op, *operands, activation_type=activation, **attributes)


@family("MoEGroupRouter")
def group_router(d: Draft, op: str) -> None:
    groups, size = d.integers(2, 1, 4)
    logits = d.between([d.integer(1, 4), groups * size], -3, 3, np.float32)
    bias = _bounded(d, [groups * size])
    counts = {"top_k": d.integer(1, size), "topk_group": d.integer(1, groups)}
    counts |= {"n_group": groups, "group_topk": d.integer(1, 3)}
    node(d, op, d.input(logits, static=True), bias, router_sentinel=d.maybe(-9.0), **counts)


@family("LinearAttention")
def linear_attention(d: Draft, op: str) -> None:
    batch, length, heads, size, value_size = d.integers(5, 1, 3)
    queries, keys = d.pick(1, heads, 2 * heads), d.pick(1, heads)
    node(
        d,
        op,
        *(_bounded(d, [batch, length, n]) for n in (queries * size, keys * size)),
        _bounded(d, [batch, length, heads * value_size]),
        optional(d, [batch, heads, size, value_size]),
        _bounded(d, [batch, length, heads * d.pick(1, size)], high=0),
        _bounded(d, [batch, length, d.pick(1, heads)], low=0),
        q_num_heads=queries,
        kv_num_heads=heads,
        update_rule=d.maybe("linear", "gated", "delta"),
        scale=d.maybe(0.3),
        results=2,
    )


@family("GatedDeltaNet")
def gated_delta_net(d: Draft, op: str) -> None:
    batch, length, key_heads, size, value_size = d.integers(5, 1, 3)
    heads, lengths = key_heads * d.integer(1, 2), d.integers(batch, 0, 3)
    offsets = _offsets(d, lengths) if d.chance(0.4) else None
    tokens = [sum(lengths)] if offsets else d.pick([batch, length], [batch * length])
    rule = d.pick("linear", "gated", "delta", "gated_delta")
    gate = d.maybe("softplus", "sigmoid") if "gated" in rule else None
    capacity, counts = _capture(d, batch)
    node(
        d,
        op,
        *(_bounded(d, [*tokens, key_heads, size]) for _ in range(2)),
        _bounded(d, [*tokens, heads, value_size]),
        offsets,
        _bounded(d, [*tokens, heads, *d.pick([], [size])], high=0) if "gated" in rule else None,
        _bounded(d, [*tokens, heads], low=0) if "delta" in rule else None,
        optional(d, [batch, heads, value_size, size]),
        *(_bounded(d, [heads]) if gate else None for _ in range(2)),
        counts,
        update_rule=rule,
        gate_activation=gate,
        beta_activation=d.maybe("sigmoid"),
        qk_l2_norm=d.flag(),
        scale=d.maybe(0.3),
        state_update_capacity=capacity,
        results=3 if counts else d.integer(1, 2),
    )


@family("LinearAttentionGate")
def linear_attention_gate(d: Draft, op: str) -> None:
    a = d.data(range(1, 4), HALF_OR_FLOAT)
    b, for_heads = optional(d, a.shape, a.dtype), [d.tensor(a.shape[-1:]) for _ in range(2)]
    node(d, op, a, *for_heads, b, results=2 if b else 1)


@family("CausalConvWithState VarlenCausalConvWithState")
def causal_convolution(d: Draft, op: str) -> None:
    batch, channels, taps, dilation = d.integers(4, 1, 3)
    weights, bias = d.stored(d.values([channels, 1, taps], np.float32)), optional(d, [channels])
    attributes: dict[str, Any] = {"dilation": dilation, "activation": d.maybe("silu", "none")}
    reach, lengths = (taps - 1) * dilation, d.integers(batch, 1, 4)
    if op == "CausalConvWithState":
        order = -1 if (is_last := d.flag()) else 1
        x = d.tensor([batch, *[channels, lengths[0]][::order]])
        past = optional(d, [batch, *[channels, reach][::order]])
        node(d, op, x, weights, bias, past, channels_last=is_last, results=2, **attributes)
        return
    x, past = d.tensor([sum(lengths), channels]), d.tensor([batch, channels, reach])
    attributes["state_update_capacity"], counts = _capture(d, batch)
    operands = x, weights, _offsets(d, lengths), bias, past, counts
    node(d, op, *operands, results=d.integer(2, 3), **attributes)


@family("GatedAdd")
def gated_add(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), FLOAT)
    node(d, op, x, d.tensor(x.shape), d.tensor([*x.shape[:-1], 1]))


@family("ScaledSiLU")
def scaled_silu(d: Draft, op: str) -> None:
    node(d, op, d.data(range(4), HALF_OR_FLOAT), optional(d, []), alpha=d.maybe(0.5, -2.0))


@family("GatedRMSNorm")
def gated_rms_norm(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), HALF_OR_FLOAT)
    scale, gate = d.tensor([d.pick(1, x.shape[-1])], x.dtype), d.tensor(x.shape, x.dtype)
    node(d, op, x, scale, gate, activation=d.maybe("swish", "sigmoid"), epsilon=d.pick(0.1, 1e-3))


@family("EngramGate")
def engram_gate(d: Draft, op: str) -> None:
    key = d.data([4], FLOAT)
    value, scales = d.tensor([*key.shape[:2], key.shape[3]]), key.shape[2:]
    operands = key, d.tensor(key.shape), value, *(d.tensor(scales) for _ in range(3))
    node(d, op, *operands, epsilon=0.1, results=d.integer(1, 2))


@family("BranchwiseRMSNorm HyperConnectionPreMix HyperConnectionPostMix")
def branches(d: Draft, op: str) -> None:
    *leading, count, size = d.integers(d.integer(2, 4), 1, 3)
    flattened = d.maybe(count)
    x = d.tensor([*leading, count * size] if flattened else [*leading, count, size])
    if op == "BranchwiseRMSNorm":
        scale = optional(d, d.pick([size], [count * size], [count, size]))
        node(d, op, x, scale, num_branches=flattened, epsilon=0.1)
        return
    gates = d.tensor([*leading, *d.pick([count], [count, 1], [count, size])])
    if op == "HyperConnectionPreMix":
        node(d, op, x, gates, num_branches=flattened, reduction_scale=d.maybe(0.5))
        return
    mix = optional(d, [*leading, count, count])
    node(d, op, x, d.tensor([*leading, size]), gates, mix, num_branches=flattened)


@family("NGramHashMapping VarlenNGramHashMapping")
def ngram_hashes(d: Draft, op: str) -> None:
    batch, reach, heads = d.integers(3, 1, 3)
    dtype, lengths = d.pick(np.int32, np.int64), d.integers(batch, 1, 5)
    shape = [batch, lengths[0]] if op == "NGramHashMapping" else [sum(lengths)]

    def small(shape: Sequence[int], dtype: Any = dtype) -> Operand | None:
        return d.given(d.between(shape, 0, 2, dtype)) if d.chance(0.5) else None

    node(
        d,
        op,
        d.input(d.between(shape, 0, 4, dtype)),
        d.given(d.between([reach + 1], -(2**30), 2**30, dtype)),
        d.given(d.between([reach * heads], 1, 99, dtype)),
        *([] if op == "NGramHashMapping" else [_offsets(d, lengths)]),
        *(small([batch, reach]), small([reach * heads]), small([]), small(shape, np.int32)),
        max_ngram_size=reach + 1,
        n_head_per_ngram=heads,
        pad_id=d.integer(0, 5),
        reset_on_eos=d.flag(),
        results=d.integer(1, 2),
    )


@family("MRotaryEmbedding")
def multimodal_rotary(d: Draft, op: str) -> None:
    (batch, length, heads), sections = d.integers(3, 1, 3), d.integers(3, 0, 3)
    turned = 2 * sum(sections)
    size = turned + d.pick(0, 2)
    node(
        d,
        op,
        d.tensor(d.pick([batch, length, heads * size], [batch, heads, length, size])),
        d.given(d.between([3, batch, length], 0, 4, np.int64)),
        *(d.tensor([5, d.pick(turned, size) // 2]) for _ in range(2)),
        num_heads=heads,
        rotary_embedding_dim=d.maybe(turned),
        mrope_section=sections,
        mrope_layout=d.flag(),
        interleaved=d.flag(),
        scale=d.maybe(0.5),
    )


@family("DecoderMaskedMultiHeadAttention")
def masked_decoder(d: Draft, op: str) -> None:
    requests, width, heads, size, seen = d.integers(5, 1, 3)
    batch, is_cross = requests * width, d.chance(0.4)
    query, key, value = (d.tensor([batch, 1, heads * size]) for _ in range(3))
    caches = [d.tensor([batch, heads, seen if is_cross else 4, size]) for _ in range(2)]
    mask = d.given(d.between([batch, seen], 0, 1, np.int32)) if d.chance(0.5) else None
    bias = optional(d, [3 * heads * size])
    attributes: dict[str, Any] = {
        "num_heads": heads,
        "scale": d.maybe(0.3),
        "mask_filter_value": -5.0,
    }
    if is_cross:
        node(d, op, query, *caches, mask, *[None] * 6, bias, **attributes)
        return
    beams: list[Operand | None] = [None, None]
    if d.chance(0.5):
        sources = d.between([requests, width, 4], 0, width - 1, np.int32)
        beams = [d.parameter([width], np.int32), d.given(sources)]
    score_bias = optional(d, [d.pick(1, batch), d.pick(1, heads), 1, seen])
    operands = query, key, value, mask, score_bias, *caches, d.parameter([seen - 1], np.int32)
    node(d, op, *operands, *beams, bias, past_present_share_buffer=1, results=3, **attributes)
