"""Reductions, scans, normalizations and losses."""

from __future__ import annotations

import numpy as np

from onnx_norm.generator.draft import FLOAT, FLOATS, Draft, Misfit
from onnx_norm.generator.registry import family

_SUMMED = (*FLOATS, np.int32, np.int64)


@family("ReduceL1 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare", weight=2)
@family("ReduceL2 ReduceLogSum ReduceLogSumExp", weight=2)
def reduction(d: Draft, op: str) -> None:
    is_real = op in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceProd")
    is_order = op in ("ReduceMax", "ReduceMin", "ReduceLogSumExp")
    x = d.data(
        types=FLOATS if is_real else _SUMMED,
        least=int(op == "ReduceMean"),  # The mean of nothing is undefined.
        edges="finite" if is_order else "",
    )
    if op == "ReduceLogSum":  # A sum that cancels has no stable logarithm.
        [x] = d.node("Abs", x)
    axes = d.pick(None, d.axes(x.rank, 0), d.axes(x.rank), d.axes(x.rank))
    d.node(op, x, axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.flag())


@family("CumSum CumProd", weight=2)
def scan(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), _SUMMED)
    axis = d.parameter(d.axis(x.rank), d.pick(np.int64, np.int32))
    d.node(op, x, axis, exclusive=d.flag(), reverse=d.flag())


@family("Softmax LogSoftmax", weight=2)
def softmax(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), edges="finite")
    d.node(op, x, axis=d.maybe(d.axis(x.rank)))


@family("BatchNormalization")
def batch_normalization(d: Draft, op: str) -> None:
    x = d.data(range(2, 5), least=1)
    spatial = d.flag() if d.opset < 9 else None
    shape = x.shape[1:] if spatial == 0 else x.shape[1:2]
    scale, bias, mean = (d.tensor(shape, x.dtype) for _ in range(3))
    variance = d.given(d.between(shape, 0.1, 2, x.dtype))
    is_training = d.opset >= 14 and d.chance(0.25)
    d.node(
        op,
        *(x, scale, bias, mean, variance),
        epsilon=d.maybe(0.1),
        momentum=d.maybe(0.5),
        spatial=spatial,
        training_mode=1 if is_training else None,
        results=3 if is_training else 1,
    )


@family("InstanceNormalization GroupNormalization", weight=2)
def instance_normalization(d: Draft, op: str) -> None:
    x = d.data(range(3, 6), FLOAT, least=1, most=4)
    channels = x.shape[1]
    groups = d.pick(*(n for n in range(1, channels + 1) if channels % n == 0))
    scale, bias = d.tensor([channels]), d.tensor([channels])
    d.node(op, x, scale, bias, epsilon=d.pick(0.01, 0.1), num_groups=groups)


@family("LayerNormalization RMSNormalization")
def layer_normalization(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), least=1)
    axis = d.maybe(d.axis(x.rank))
    row = x.shape[-1 if axis is None else axis :]
    scale, bias = (d.tensor(d.pick(row, row, d.broadcastable(row)), x.dtype) for _ in range(2))
    results = d.pick(1, 1, 2, 3) if op == "LayerNormalization" else 1
    d.node(op, x, scale, B=d.maybe(bias), axis=axis, epsilon=d.pick(0.01, 0.1), results=results)


@family("MeanVarianceNormalization", weight=2)
def mean_variance_normalization(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), FLOAT, least=2)
    axes = d.pick(d.axes(x.rank), None if x.rank == 4 else [0])
    if x.array.var(tuple(axes or (0, 2, 3))).min() < 0.05:
        raise Misfit("the result would be mostly rounding error")
    d.node(op, x, axes=axes)


@family("LpNormalization", weight=2)
def lp_normalization(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), exact=True, edges="finite")
    d.node(op, x, axis=d.maybe(d.axis(x.rank)), p=d.maybe(1, 2))


@family("LRN", weight=2)
def local_response_normalization(d: Draft, op: str) -> None:
    x = d.data([4], FLOAT, least=1)
    d.node(op, x, size=d.integer(1, 7), alpha=d.maybe(0.5), beta=d.maybe(0.5), bias=d.maybe(2.0))


@family("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", weight=2)
def loss(d: Draft, op: str) -> None:
    x = d.data(range(2, 5), FLOAT, least=1)
    batch, classes, *rest = x.shape
    labels, ignored = d.between([batch, *rest], 0, classes - 1, np.int64), d.maybe(0, 1, -100)
    if ignored is not None:
        labels[d.rng.random(labels.shape) < 0.3] = ignored
    d.node(
        op,
        x,
        d.given(labels),
        d.given(d.between([classes], 0.5, 2, x.dtype)) if d.chance(0.5) else None,
        ignore_index=ignored,
        reduction=d.maybe("none", "sum", "mean"),
        results=d.integer(1, 2) if op == "SoftmaxCrossEntropyLoss" else 1,
    )
