"""Mixtures of experts, and their routers. An expert is a network of two layers."""

from __future__ import annotations

import math
from collections.abc import Callable

from lowering.common.dtypes import FLOAT
from onnx_norm.decompositions.microsoft._quantized import unpacked
from onnx_norm.decompositions.microsoft._routing import marked, routed, top
from onnx_norm.decompositions.microsoft.activations import fast_gelu, quick_gelu
from onnx_norm.decompositions.registry import (
    Site,
    Uncovered,
    microsoft,
    one_of,
    rank_of,
    static_size,
)
from onnx_norm.rewriter.expr import Expr, Size, op

_FIXED = {"swiglu_limit_after_activation": 0, "use_sparse_mixer": 0}
_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "gelu": fast_gelu,
    "identity": lambda x: x,
    "relu": op.Relu,
    "silu": lambda x: quick_gelu(x, alpha=1),
}


@microsoft("MoE", fixed=_FIXED)
def mixture_of_experts(
    x: Expr,
    logits: Expr,
    weights1: Expr,
    bias1: Expr | None,
    weights2: Expr,
    bias2: Expr | None = None,
    *,
    site: Site,
    k: int = 1,
    normalize_routing_weights: int = 0,
    activation_type: str = "relu",
    swiglu_fusion: int = 0,
    activation_alpha: float = 1,
    activation_beta: float = 0,
    swiglu_limit: float = math.inf,
) -> Expr:
    """Weights are read as [outputs, inputs], even where their shape has the older, other order."""
    activate = _activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    )
    width, logits = x.size(-1), logits.widened()

    def run(expert: Expr, rows: Expr) -> Expr:
        first = weights1.at(0, expert).widened().reshape(-1, width)
        second = weights2.at(0, expert).widened().reshape(width, -1)
        return _layer(activate(_layer(rows, first, bias1, expert)), second, bias2, expert)

    best, choices = _choose(logits, k)
    if normalize_routing_weights == 1:
        shares = op.Softmax(best, axis=-1)
    else:
        shares = op.GatherElements(op.Softmax(logits, axis=-1), choices, axis=1)
    return _mixed(site, x, choices, shares, logits.size(1), run)


@microsoft("QMoE", fixed=_FIXED | {"quant_type": "int"})
def quantized_mixture_of_experts(
    x: Expr,
    logits: Expr,
    codes1: Expr,
    scales1: Expr,
    bias1: Expr | None,
    codes2: Expr,
    scales2: Expr,
    bias2: Expr | None = None,
    codes3: None = None,
    scales3: None = None,
    bias3: None = None,
    zeros1: Expr | None = None,
    zeros2: Expr | None = None,
    zeros3: None = None,
    given_shares: Expr | None = None,
    *,
    site: Site,
    k: int = 1,
    normalize_routing_weights: int = 0,
    activation_type: str = "relu",
    swiglu_fusion: int = 0,
    activation_alpha: float = 1,
    activation_beta: float = 0,
    swiglu_limit: float = math.inf,
    expert_weight_bits: int = 4,
    block_size: int = 0,
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
    **widths: int,
) -> Expr:
    """Unless the shares are given, the kernel normalizes them whatever the attribute says.

    `accuracy_level` allows a kernel to round the activations, and does not require it.
    """
    bits = expert_weight_bits
    if bits not in (2, 4, 8):
        raise Uncovered(f"expert_weight_bits = {bits}")
    if weights_prepacked not in (-1, 0):
        raise Uncovered(f"weights_prepacked = {weights_prepacked}")
    for name, given in widths.items():
        if not name.endswith("_expert_weight_bits") or given != bits:
            raise Uncovered(f"attribute '{name}'")
    if swiglu_fusion and activation_type != "swiglu":
        raise Uncovered(f"swiglu_fusion with activation_type = '{activation_type}'")
    hidden = {x.size(-1), codes1.size(2) * (8 // bits), codes2.size(1)}
    if sum(isinstance(size, int) for size in hidden) > 1:
        raise Uncovered("weights whose shape is not [experts, outputs, packed inputs]")
    activate = _activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    )

    def run(expert: Expr, rows: Expr) -> Expr:
        first = _dequantized(expert, codes1, scales1, zeros1, bits, block_size)
        hidden = activate(_layer(rows, first, bias1, expert))
        second = _dequantized(expert, codes2, scales2, zeros2, bits, block_size)
        return _layer(hidden, second, bias2, expert)

    best, choices = _choose(logits.widened(), k)
    if given_shares is None:
        shares = op.Softmax(best, axis=-1)
    else:
        shares = op.GatherElements(given_shares, choices, axis=1).widened()
        if normalize_routing_weights == 1:
            total = op.ReduceSum(shares, axes=[1])
            shares = op.Where(total.eq(0), 0, shares / total)
    return _mixed(site, x, choices, shares, logits.size(1), run)


def _choose(logits: Expr, k: int) -> tuple[Expr, Expr]:
    """Returns each token's greatest logits, and their experts. The last of equals wins."""
    experts = logits.size(1)
    if k < 1 or (isinstance(experts, int) and k > experts):
        raise ValueError(f"k = {k} is not between 1 and the number of experts")
    last = logits.index(experts - 1)
    best, places = top(op.Gather(logits, last - logits.arange(experts), axis=1), k)
    return best, last - places


def _mixed(
    site: Site,
    x: Expr,
    choices: Expr,
    shares: Expr,
    experts: Size,
    run: Callable[[Expr, Expr], Expr],
) -> Expr:
    """Sums the chosen experts' results. The kernels skip one whose share is not positive."""
    tokens = x.widened().reshape_to(choices.size(0), x.size(-1))
    shares = shares.unsqueeze(2)
    terms = op.Where(shares > 0, routed(site, tokens, choices, experts, run) * shares, 0)
    return op.ReduceSum(terms, axes=[1], keepdims=0).reshape_like(x).cast(x.dtype)


def _layer(rows: Expr, weights: Expr, biases: Expr | None, expert: Expr) -> Expr:
    bias = None if biases is None else biases.at(0, expert).widened()
    return op.Gemm(rows, weights, bias, transB=1)


def _activation(
    name: str, fusion: int, alpha: float, beta: float, limit: float
) -> Callable[[Expr], Expr]:
    if name != "swiglu":
        return _ACTIVATIONS[one_of("activation_type", name, _ACTIVATIONS)]
    if fusion != 1:
        raise Uncovered(f"swiglu_fusion = {fusion}")

    def swiglu(x: Expr) -> Expr:
        pairs = x.reshape(0, x.size(1) // 2, 2)
        gate, linear = pairs.at(2, 0), pairs.at(2, 1)
        if limit != math.inf:
            gate, linear = gate.minimum(limit), op.Clip(linear, -limit, limit)
        return quick_gelu(gate, alpha=alpha) * (linear + beta)

    return swiglu


def _dequantized(
    expert: Expr, codes: Expr, scales: Expr, zeros: Expr | None, bits: int, block_size: int
) -> Expr:
    """Returns one expert's weights. A row has one scale, or one for each block."""
    rows, columns = codes.size(1), codes.size(2) * (8 // bits)
    blocks = scales.size(2) if rank_of(scales, "scales") == 3 else 1
    if isinstance(blocks, int) and isinstance(columns, int):
        if blocks != 1 and blocks * block_size != columns:
            raise Uncovered(f"{blocks} scales for {columns} weights with block_size = {block_size}")
    weights = unpacked(codes.at(0, expert), bits).reshape(rows, blocks, columns // blocks)
    if zeros is None:
        centered = weights.cast(FLOAT) - (1 << bits - 1)
    else:
        points = unpacked(zeros.at(0, expert), bits)
        if rank_of(zeros, "zero_points") == 3:
            points = points.reshape(rows, -1).slice(1, 0, blocks)
        else:
            points = points.reshape(-1).slice(0, 0, rows)
        centered = weights.cast(FLOAT) - points.reshape(rows, -1, 1).cast(FLOAT)
    steps = scales.at(0, expert).cast(FLOAT).reshape(rows, blocks, 1)
    return (centered * steps).reshape(rows, columns)


@microsoft("MoEGroupRouter", widen=True)
def group_router(
    logits: Expr,
    bias: Expr,
    projection: Expr | None = None,
    *,
    site: Site,
    top_k: int,
    n_group: int = 1,
    topk_group: int = 1,
    group_topk: int = 2,
    router_sentinel: float = -10000.0,
) -> list[Expr | None]:
    """Chooses the best experts of the best groups, or gives all scores and chooses none."""
    if projection is not None:
        logits = op.Gemm(logits, projection, transB=1)
    experts = logits.size(-1)
    scores = op.Sigmoid(logits.reshape(-1, experts))
    biased = scores + bias.reshape(-1)
    if not site.node.outputs[0].name:
        return [None, biased, scores]
    size = static_size(scores, 1, "logits") // n_group
    candidates = biased
    if topk_group < n_group:
        best, _ = top(biased.reshape(0, n_group, size), min(group_topk, size))
        _, groups = top(op.ReduceSum(best, axes=[2], keepdims=0), topk_group)
        is_open = (marked(groups, n_group) > 0).unsqueeze(2)
        candidates = op.Where(is_open, biased.reshape(0, n_group, size), -math.inf)
    _, choices = top(candidates.reshape(0, experts), min(top_k, topk_group * size))
    logs = op.Log(scores.maximum(1e-20))
    return [op.Where(marked(choices, experts) > 0, logs, router_sentinel)]
