"""Depthwise convolutions over time, which carry their last inputs from call to call."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

from onnx_norm.decompositions.microsoft._common import plus
from onnx_norm.decompositions.microsoft._requests import History, Requests
from onnx_norm.decompositions.registry import microsoft, one_of, rank_of, static_size
from onnx_norm.rewriter.expr import Expr, op

_ONLY_ON_GPUS = {
    "input_channel_offset": 0,
    "input_channels": 0,
    "ndim": 1,
    "state_channels_last": -1,
    "state_length": 0,
    "state_update_capacity": 0,
    "state_window": 0,
}


@microsoft("CausalConvWithState", widen=True, fixed=_ONLY_ON_GPUS)
def causal_convolution(
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    past: Expr | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
) -> list[Expr]:
    sizes = x.leading_sizes(rank_of(x, "input"))
    time, channels = (1, sizes[2:]) if channels_last else (2, [sizes[1], 1])
    length, reach = sizes[time], _reach(weights, dilation)
    if past is None:
        past = x.zeros(*sizes[:time], reach, *sizes[time + 1 :])
    joined = op.Concat(past, x, axis=time)
    terms = (
        joined.slice(time, start, start + length) * weights.at(2, tap).reshape(*channels)
        for tap, start in enumerate(range(0, reach + 1, dilation))
    )
    y = _activated_sum(terms, None if bias is None else bias.reshape(*channels), activation)
    return [y, joined.slice(time, length, length + reach)]


@microsoft("VarlenCausalConvWithState", widen=True, fixed={"delta_offset": 0, "group_size": 1})
def packed_causal_convolution(
    x: Expr,
    weights: Expr,
    offsets: Expr,
    bias: Expr | None,
    past: Expr,
    capture_counts: Expr | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    state_update_capacity: int = 0,
) -> list[Expr]:
    requests = Requests.between(offsets, x.size(0))
    history = History(requests, past.transpose(0, 2, 1), x)
    terms = (
        history.before(distance) * weights.at(2, tap).reshape(-1)
        for tap, distance in enumerate(range(_reach(weights, dilation), -1, -dilation))
    )
    y, present = _activated_sum(terms, bias, activation), history.last().transpose(0, 2, 1)
    if capture_counts is None:
        return [y, present, x.zeros(past.size(0), 0, x.size(1))]
    return [y, present, requests.captured(x, capture_counts, state_update_capacity)]


def _reach(weights: Expr, dilation: int) -> int:
    """Returns how many earlier positions the first tap looks back."""
    if dilation < 1:
        raise ValueError(f"dilation = {dilation} is not positive")
    return (static_size(weights, 2, "weight") - 1) * dilation


def _activated_sum(terms: Iterable[Expr], bias: Expr | None, activation: str) -> Expr:
    y = plus(functools.reduce(operator.add, terms), bias)
    if one_of("activation", activation, ("none", "silu", "swish")) == "none":
        return y
    return y * op.Sigmoid(y)
