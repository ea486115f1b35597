"""What plain and quantized mixtures of experts share. An expert is a network of two layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from onnx_norm.decompositions.microsoft._routing import routed, top
from onnx_norm.decompositions.microsoft.activations import fast_gelu, quick_gelu
from onnx_norm.decompositions.registry import Site, Uncovered, one_of
from onnx_norm.rewriter.expr import Expr, op

Function: TypeAlias = Callable[[Expr], Expr]

FIXED = {"swiglu_limit_after_activation": 0, "use_sparse_mixer": 0}
_ACTIVATIONS: dict[str, Function] = {
    "gelu": fast_gelu,
    "identity": lambda x: x,
    "relu": op.Relu,
    "silu": lambda x: quick_gelu(x, alpha=1),
}


class Layer(NamedTuple):
    # Gives one expert's weights, as floats of shape [outputs, inputs].
    weights_of: Function
    biases: Expr | None

    def apply(self, expert: Expr, columns: Expr) -> Expr:
        """Tokens are columns, so that the weights, which are far larger, need no transposing."""
        y = self.weights_of(expert) @ columns
        return y if self.biases is None else y + self.biases.at(0, expert).widened().unsqueeze(1)


class Routes(NamedTuple):
    """Each token's experts, and their shares in its result. Both are [token, choice]."""

    choices: Expr
    shares: Expr

    def only_positive(self) -> Routes:
        """A share that is negative or NaN becomes 0."""
        return Routes(self.choices, op.Where(self.shares > 0, self.shares, 0))


def best_routes(logits: Expr, k: int, *, normalized: bool, last_wins: bool) -> Routes:
    """Shares are a softmax over all experts or, if `normalized`, over the chosen ones."""
    logits, experts = logits.widened(), logits.size(1)
    if k < 1 or (isinstance(experts, int) and k > experts):
        raise ValueError(f"k = {k} is not between 1 and the number of experts")
    if last_wins:
        last = logits.index(experts - 1)
        best, places = top(op.Gather(logits, last - logits.arange(experts), axis=1), k)
        choices = last - places
    else:
        best, choices = top(logits, k)
    if normalized:
        return Routes(choices, op.Softmax(best, axis=-1))
    return Routes(choices, op.GatherElements(op.Softmax(logits, axis=-1), choices, axis=1))


def mixture(
    site: Site, x: Expr, logits: Expr, routes: Routes, first: Layer, between: Function, last: Layer
) -> Expr:
    """Sums the chosen experts' results. One without a share adds nothing, not even a NaN."""

    def run(expert: Expr, columns: Expr) -> Expr:
        return last.apply(expert, between(first.apply(expert, columns)))

    tokens = x.widened().reshape_to(logits.size(0), x.size(-1))
    results = routed(site, tokens, routes.choices, logits.size(1), run)
    shares = routes.shares.unsqueeze(2)
    terms = op.Where(shares.eq(0), 0, results * shares)
    return op.ReduceSum(terms, axes=[1], keepdims=0).reshape_like(x).cast(x.dtype)


def activation(name: str, fusion: int, alpha: float, beta: float, limit: float) -> Function:
    if name != "swiglu":
        return _ACTIVATIONS[one_of("activation_type", name, _ACTIVATIONS)]
    if fusion != 1:
        raise Uncovered(f"swiglu_fusion = {fusion}")

    def swiglu(columns: Expr) -> Expr:
        end = columns.vector(columns.size(0))
        gate, linear = (
            op.Slice(columns, columns.vector(n), end, axes=[0], steps=[2]) for n in (0, 1)
        )
        if limit != math.inf:
            gate, linear = gate.minimum(limit), op.Clip(linear, -limit, limit)
        return quick_gelu(gate, alpha=alpha) * (linear + beta)

    return swiglu
