"""Matrix products, attention, recurrent layers and Fourier transforms."""

from __future__ import annotations

import numpy as np

from onnx_norm.generator.draft import FLOAT, FLOATS, Draft
from onnx_norm.generator.registry import family

_GATES = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}  # And how many activations each has.
_ACTIVATIONS = (
    "Tanh",
    "Sigmoid",
    "Relu",
    "Softsign",
    "Softplus",
    "HardSigmoid",
    "LeakyRelu",
    "Elu",
)


def right_factor(d: Draft, left: list[int]) -> list[int]:
    """Returns a shape that MatMul takes after this one."""
    batch = [d.integer(1, 3) if size == 1 else d.pick(size, size, 1) for size in left[:-2]]
    batch = d.pick(batch, batch, batch[1:], [], [2, *batch])
    return left[-1:] if d.chance(0.15) else [*batch, left[-1], d.integer(1, 4)]


@family("MatMul")
def mat_mul(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), (*FLOATS, np.int32))
    d.node(op, x, d.tensor(right_factor(d, x.shape), x.dtype))


@family("Gemm")
def gemm(d: Draft, op: str) -> None:
    x, flip_a, flip_b = d.data([2]), d.flag(), d.flag()
    (rows, depth), columns = x.shape[:: -1 if flip_a else 1], d.integer(1, 4)
    b = d.tensor([depth, columns][:: -1 if flip_b else 1], x.dtype)
    c = d.tensor(d.broadcastable([rows, columns]), x.dtype) if d.chance(0.7) else None
    alpha, beta = d.maybe(0.5, -2.0, 0.0), d.maybe(0.5, 0.0, 1.0)
    d.node(op, x, b, c, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)


@family("Einsum", weight=6)
def einsum(d: Draft, op: str) -> None:
    sizes = {letter: d.integer(1, 4) for letter in "ijkB"}
    batch = d.integers(d.integer(0, 2), 1, 3) if d.chance(0.35) else None
    terms, operands, dtype = [], [], d.pick(*FLOAT * 4, np.float64, np.int32)
    for _ in range(d.pick(1, 2, 2, 2, 3)):
        letters = [str(c) for c in d.rng.choice([*sizes], d.integer(0, 3), replace=d.chance(0.2))]
        own = {c: 1 if d.chance(0.1) else size for c, size in sizes.items()}
        shape = [own[c] for c in letters]
        if batch is not None:
            place = d.pick(0, 0, d.integer(0, len(letters)))
            letters.insert(place, "...")
            shape[place:place] = [d.pick(size, size, 1) for size in batch]
        terms.append("".join(letters))
        operands.append(d.input(d.values(shape, dtype)))
    equation = d.pick(",", ", ").join(terms)
    if d.chance(0.75):
        kept = [c for c in d.rng.permutation([*sizes]) if c in equation and d.chance(0.6)]
        equation += "->" + ("" if batch is None else "...") + "".join(kept)
    d.node(op, *operands, equation=equation)


@family("Det", weight=1)
def determinant(d: Draft, op: str) -> None:
    size = d.integer(1, 4)
    d.node(op, d.input(d.values([*d.integers(d.integer(0, 2), 1, 3), size, size], np.float32)))


@family("Attention", weight=8)
def attention(d: Draft, op: str) -> None:
    batch, queries, keys, width, value_width = d.integers(5, 1, 3)
    kv_heads, is_flat = d.integer(1, 2), d.chance(0.4)
    heads, past = kv_heads * d.integer(1, 2), d.maybe(0, 1, 2)

    def projection(count: int, length: int, size: int) -> object:
        return d.tensor([batch, length, count * size] if is_flat else [batch, count, length, size])

    scores = [batch, heads, queries, keys + (past or 0)]
    mask = [d.pick(n, 1) for n in scores[d.integer(0, 2) : 2]] + scores[2:]
    has_lengths = d.opset >= 24 and past is None and d.chance(0.3)
    d.node(
        op,
        projection(heads, queries, width),
        projection(kv_heads, keys, width),
        projection(kv_heads, keys, value_width),
        d.tensor(mask, d.pick(np.bool_, np.float32)) if d.chance(0.6) else None,
        None if past is None else d.tensor([batch, kv_heads, past, width]),
        None if past is None else d.tensor([batch, kv_heads, past, value_width]),
        d.given(d.between([batch], 1, keys, np.int64)) if has_lengths else None,
        q_num_heads=heads if is_flat else None,
        kv_num_heads=kv_heads if is_flat else None,
        is_causal=None if past and queries == 1 < keys else d.flag(),  # ONNX Runtime ignores it.
        scale=d.maybe(0.3),
        softcap=d.maybe(0.0, 2.0),
        results=1 if past is None else 3,
    )


@family("RotaryEmbedding")
def rotary_embedding(d: Draft, op: str) -> None:
    batch, heads, length, half = d.integers(4, 1, 3)
    turned, is_flat, has_positions = d.maybe(d.integer(1, half)), d.chance(0.5), d.chance(0.5)
    shape = [batch, length, heads * 2 * half] if is_flat else [batch, heads, length, 2 * half]
    table = [6, turned or half] if has_positions else [batch, length, turned or half]
    d.node(
        op,
        d.input(d.values(shape, np.float32)),
        d.tensor(table),
        d.tensor(table),
        d.given(d.between([batch, length], 0, 5, np.int64)) if has_positions else None,
        interleaved=d.flag(),
        num_heads=heads if is_flat else None,
        rotary_embedding_dim=turned and 2 * turned,
    )


@family("RNN GRU LSTM", weight=4)
def recurrent(d: Draft, op: str) -> None:
    x = d.data([3], FLOAT, least=1, most=4)
    (length, batch, width), hidden = x.shape, d.integer(1, 3)
    direction = d.maybe("forward", "reverse", "bidirectional")
    (gates, functions), sides = _GATES[op], 2 if direction == "bidirectional" else 1

    def optional(*shape: int, chance: float = 0.5) -> object:
        return d.given(d.between([sides, *shape], -1, 1, x.dtype)) if d.chance(chance) else None

    activations = d.maybe([d.pick(*_ACTIVATIONS) for _ in range(functions * sides)])
    lengths = d.between([batch], d.pick(0, 1, 1), length, np.int32)
    d.node(
        op,
        x,
        optional(gates * hidden, width, chance=1),
        optional(gates * hidden, hidden, chance=1),
        optional(2 * gates * hidden),
        d.given(lengths) if d.chance(0.4) else None,
        optional(batch, hidden),
        *((optional(batch, hidden), optional(3 * hidden, chance=0.3)) if op == "LSTM" else ()),
        hidden_size=hidden,
        direction=direction,
        activations=activations,
        activation_alpha=activations and d.maybe([0.3] * len(activations)),
        activation_beta=activations and d.maybe([0.4] * len(activations)),
        clip=d.pick(None, None, 0.5, 3.0),
        input_forget=d.flag(),
        linear_before_reset=d.flag(),
        results=d.integer(1, 3 if op == "LSTM" else 2),
    )


@family("DFT")
def fourier_transform(d: Draft, op: str) -> None:
    shape = [*d.integers(d.integer(2, 3), 1, 5), d.integer(1, 2)]
    axis, inverse, onesided = d.integer(1, len(shape) - 2), d.maybe(0, 1), d.maybe(0, 1)
    length, stated = d.maybe(d.integer(1, 8)), d.maybe(d.signed(axis, len(shape)))
    if length and inverse and onesided:  # ONNX Runtime misreads a half spectrum of another length.
        length, stated = 2 * shape[axis] - d.integer(1, 2), axis
    x = d.input(d.values(shape, np.float32))
    d.node(op, x, length, axis=stated, inverse=inverse, onesided=onesided)


@family("STFT", weight=2)
def short_time_fourier_transform(d: Draft, op: str) -> None:
    frame, has_window = d.integer(2, 6), d.chance(0.5)
    x = d.input(d.values([d.integer(1, 2), d.integer(frame, 12), d.pick(1, 1, 2)], np.float32))
    window = d.tensor([frame]) if has_window else None
    length = d.maybe(frame) if has_window else frame
    d.node(op, x, d.integer(1, 4), window, length, onesided=d.flag())


@family("CausalConvWithState", weight=2)
def causal_conv(d: Draft, op: str) -> None:
    x, taps = d.data([3], FLOAT, least=1), d.integer(1, 4)
    batch, channels, _ = x.shape
    bias = d.tensor([channels]) if d.chance(0.5) else None
    past = d.tensor([batch, channels, taps - 1]) if d.chance(0.5) else None
    weights = d.tensor([channels, 1, taps])
    d.node(op, x, weights, bias, past, activation=d.maybe("silu", "none"), results=2)


@family("LinearAttention", weight=2)
def linear_attention(d: Draft, op: str) -> None:
    batch, length, kv_heads, width, value_width = d.integers(5, 1, 3)
    heads, rule = kv_heads * d.integer(1, 2), d.pick("linear", "gated", "delta", "gated_delta")

    def steps(size: int, low: float = -1, high: float = 1) -> object:
        return d.given(d.between([batch, length, size], low, high, np.float32))

    d.node(
        op,
        steps(heads * width),
        steps(kv_heads * width),
        steps(kv_heads * value_width),
        d.tensor([batch, kv_heads, width, value_width]) if d.chance(0.5) else None,
        steps(kv_heads * d.pick(1, width), high=0) if "gated" in rule else None,
        steps(d.pick(1, kv_heads), low=0) if "delta" in rule else None,
        q_num_heads=heads,
        kv_num_heads=kv_heads,
        update_rule=rule,
        scale=d.maybe(0.3),
        results=2,
    )
