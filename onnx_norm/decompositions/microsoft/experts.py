"""A mixture of experts, and a router for one."""

from __future__ import annotations

import math

from onnx_norm.decompositions.microsoft._experts import (
    FIXED,
    Layer,
    activation,
    best_routes,
    mixture,
)
from onnx_norm.decompositions.microsoft._routing import marked, top
from onnx_norm.decompositions.registry import Site, microsoft, static_size
from onnx_norm.rewriter.expr import Expr, op


@microsoft("MoE", fixed=FIXED)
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
    width = x.size(-1)
    routes = best_routes(logits, k, normalized=normalize_routing_weights == 1, last_wins=True)
    return mixture(
        site,
        x,
        logits,
        routes.only_positive(),
        Layer(lambda expert: weights1.at(0, expert).widened().reshape(-1, width), bias1),
        activation(activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit),
        Layer(lambda expert: weights2.at(0, expert).widened().reshape(width, -1), bias2),
    )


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
