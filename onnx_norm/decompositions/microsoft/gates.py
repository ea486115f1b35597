"""Gated sums and gated norms, and the mixing of a residual stream that has several branches."""

from __future__ import annotations

from onnx_norm.decompositions._shared import rms_norm
from onnx_norm.decompositions.microsoft._attention import scaled
from onnx_norm.decompositions.registry import microsoft, one_of, rank_of
from onnx_norm.rewriter.expr import Expr, op

_EPSILON = 1e-5


@microsoft("GatedAdd")
def gated_add(x: Expr, y: Expr, gate: Expr) -> Expr:
    """The product is rounded to the operands' type."""
    return x + y * gate


@microsoft("ScaledSiLU")
def scaled_silu(x: Expr, scale: Expr | None = None, *, alpha: float = 1) -> Expr:
    """Each of its three steps is rounded to the type of `x`."""
    factor = alpha if scale is None else scale.widened().reshape()
    z = (x.widened() * factor).cast(x.dtype)
    return z * op.Sigmoid(z)


@microsoft("GatedRMSNorm", widen=True)
def gated_rms_norm(
    x: Expr, scale: Expr, gate: Expr, *, activation: str = "silu", epsilon: float = _EPSILON
) -> Expr:
    """Normalizes each run of as many elements as `scale` has."""
    scale = scale.reshape(-1)
    y = rms_norm(x.reshape(-1, scale.size(0)), scale, epsilon).y.reshape_like(x)
    if one_of("activation", activation, ("silu", "swish", "sigmoid")) == "sigmoid":
        return y * op.Sigmoid(gate)
    return y * (gate * op.Sigmoid(gate))


@microsoft("EngramGate", widen=True)
def engram_gate(
    key: Expr,
    query: Expr,
    value: Expr,
    key_scale: Expr,
    query_scale: Expr,
    result_scale: Expr | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Expr | None]:
    products = rms_norm(key, key_scale, epsilon).y * rms_norm(query, query_scale, epsilon).y
    score = scaled(op.ReduceSum(products, axes=[-1]), 0, key.size(-1))
    y = op.Sigmoid(op.Sign(score) * op.Sqrt(abs(score).maximum(1e-6))) * value.unsqueeze(2)
    return [y, None if result_scale is None else rms_norm(y, result_scale, epsilon).y]


@microsoft("BranchwiseRMSNorm", widen=True)
def branchwise_rms_norm(
    x: Expr, scale: Expr | None = None, *, num_branches: int = 0, epsilon: float = _EPSILON
) -> Expr:
    streams = _by_branch(x, num_branches)
    scale = x.constant(1) if scale is None else scale.reshape(-1, streams.size(-1))
    return rms_norm(streams, scale, epsilon).y.reshape_like(x)


@microsoft("HyperConnectionPreMix", widen=True)
def hyper_connection_pre_mix(
    x: Expr, gates: Expr, *, num_branches: int = 0, reduction_scale: float = 1
) -> Expr:
    streams = _by_branch(x, num_branches)
    total = op.ReduceSum(streams * _for_branches(gates, streams), axes=[-2], keepdims=0)
    return total * reduction_scale


@microsoft("HyperConnectionPostMix", widen=True)
def hyper_connection_post_mix(
    x: Expr, update: Expr, gates: Expr, mix: Expr | None = None, *, num_branches: int = 0
) -> Expr:
    streams = _by_branch(x, num_branches)
    added = _for_branches(gates, streams) * update.unsqueeze(-2)
    if mix is not None:
        *leading, rows, columns = range(streams.rank)
        streams = mix.transpose(*leading, columns, rows) @ streams
    return (streams + added).reshape_like(x)


def _by_branch(x: Expr, branches: int) -> Expr:
    """Returns [..., branch, feature]. With a number of `branches`, `x` has them in one axis."""
    leading = x.leading_sizes(rank_of(x, "streams") - 1)
    return x.reshape_to(*leading, branches, x.size(-1) // branches) if branches else x


def _for_branches(gates: Expr, streams: Expr) -> Expr:
    """Returns gates that broadcast against the streams, however they are laid out."""
    if rank_of(gates, "mix") in (0, streams.rank):
        return gates
    branches = streams.size(-2)
    return gates.reshape_to(*streams.leading_sizes(-2), branches, gates.size(-1) // branches)
