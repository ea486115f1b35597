"""Normalization layers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.common.dtypes import FLOATS, WIDE_FLOATS
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard._axes import along, size_product
from onnx_norm.decompositions.standard._faults import centring
from onnx_norm.decompositions.standard.reductions import lp_root, lp_terms
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op, results


@decomposition(
    "BatchNormalization",
    types=WIDE_FLOATS,
    uses="Add Div Mul Sqrt Sub Unsqueeze",
    grade=Grade.ROUNDING,
    when=lambda x: x.rank > 0,
)
def batch_normalization(
    x: Expr, *parameters: Expr, epsilon: float, momentum: float, spatial: int = 1
) -> Expr:
    """Normalizes by the running statistics.

    `momentum` matters only in training. `spatial` shows in the parameters' rank.
    """
    scale, bias, mean, variance = (along(p.cast(x.dtype), 1, x.rank) for p in parameters)
    return (x - mean) * (scale / op.Sqrt(variance + epsilon)) + bias


def _is_training(x: Expr, *, site: Site, training_mode: int | None = None) -> bool:
    """Before opset 14, more than one result means training. ONNX does not define the last two."""
    is_training = len(site.node.outputs) > 1 if training_mode is None else training_mode
    return x.rank > 1 and bool(is_training) and not site.needs(3) and not site.needs(4)


@decomposition(
    "BatchNormalization",
    since=7,
    types=FLOATS,
    uses="Add Div Mul ReduceMean Sqrt Squeeze Sub Unsqueeze",
    grade=Grade.ROUNDING,
    when=_is_training,
    widen=True,
)
def batch_statistics(
    x: Expr,
    *parameters: Expr,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 1,
) -> Sequence[Expr]:
    """Normalizes by the batch's own statistics, and moves the running ones towards them."""
    scale, bias, *running = (each.cast(x.dtype) for each in parameters)
    axes = [0, *range(2, x.rank)] if spatial else [0]
    mean = op.ReduceMean(x, axes=axes)
    centred = x - mean
    variance = op.ReduceMean(centred * centred, axes=axes)
    y = centred * (along(scale, 1, x.rank) / op.Sqrt(variance + epsilon)) + along(bias, 1, x.rank)
    pairs = zip(running, (op.Squeeze(each, axes=axes) for each in (mean, variance)), strict=True)
    return [y, *(old * momentum + new * (1 - momentum) for old, new in pairs)]


@decomposition(
    "InstanceNormalization",
    types=WIDE_FLOATS,
    uses="Add Div Mul ReduceMean Sqrt Sub Unsqueeze",
    grade=Grade.ROUNDING,
    when=lambda x: x.rank > 2,
)
def instance_normalization(x: Expr, scale: Expr, bias: Expr, *, epsilon: float) -> Expr:
    spatial = [*range(2, x.rank)]
    scale, bias = along(scale, 1, x.rank), along(bias, 1, x.rank)
    centred = x - op.ReduceMean(x, axes=spatial)
    variance = op.ReduceMean(centred * centred, axes=spatial)
    return centred / op.Sqrt(variance + epsilon) * scale + bias


@decomposition(
    "GroupNormalization",
    since=21,
    types=WIDE_FLOATS,
    uses="Add Concat Div Gather InstanceNormalization Mul Reshape Shape Unsqueeze",
    grade=Grade.ROUNDING,
    when=lambda x: x.rank > 1,
)
def group_normalization(
    x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float, stash_type: int
) -> Expr:
    """Each group is an instance. ONNX's function body takes a variance that cancels far from 0."""
    members = size_product([x.size(axis) for axis in range(1, x.rank)]) // num_groups
    groups, ones = x.reshape_to(x.size(0), num_groups, members), np.ones(num_groups)
    y = op.InstanceNormalization(groups, x.constant(ones), x.constant(0 * ones), epsilon=epsilon)
    return y.reshape_like(x) * along(scale, 1, x.rank) + along(bias, 1, x.rank)


def scaled_by_group(x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float) -> Expr:
    """GroupNormalization of opset 18, which has one scale and one bias for each group."""
    if x.rank > 1:
        members = size_product([x.size(axis) for axis in range(1, x.rank)]) // num_groups
        groups = x.widened().reshape_to(x.size(0), num_groups, members)
    else:
        groups = x.widened().reshape(0, num_groups, -1)
    centred = groups - op.ReduceMean(groups, axes=[2])
    y = centred / op.Sqrt(op.ReduceMean(centred * centred, axes=[2]) + epsilon)
    scale, bias = (each.cast(y.dtype).reshape(-1, 1) for each in (scale, bias))
    return (y * scale + bias).reshape_like(x).cast(x.dtype)


# The epsilon in MeanVarianceNormalization's function body.
_EPSILON = 1e-9


@decomposition(
    "MeanVarianceNormalization",
    types=WIDE_FLOATS,
    uses="Add Div Mul ReduceMean Sqrt Sub",
    grade=Grade.ROUNDING,
)
def mean_variance_normalization(x: Expr, *, axes: Sequence[int]) -> Expr:
    """Centres first: ONNX's function body takes a variance that cancels far from 0."""
    centred = x - op.ReduceMean(x, axes=axes)
    return centred / (op.Sqrt(op.ReduceMean(centred * centred, axes=axes)) + _EPSILON)


_lp_normalization = functools.partial(
    decomposition,
    "LpNormalization",
    uses="Abs Mul Pow ReduceSum Sqrt Div Equal Where",
    grade=Grade.ROUNDING,
)


@_lp_normalization(types=WIDE_FLOATS)
@_lp_normalization(types=FLOATS, lifts="finite_only", widen=True)
def lp_normalization(x: Expr, *, axis: int, p: int) -> Expr:
    norm = lp_root(op.ReduceSum(lp_terms(x, p), axes=[axis]), p)
    return x / op.Where(op.Equal(norm, 0), 1, norm)


@decomposition(
    "LayerNormalization",
    types=FLOATS,
    uses="Add Concat Expand Gather LayerNormalization Mul Shape Unsqueeze",
    lifts="broadcast-scale",
    guards=True,
    grade=Grade.ROUNDING,
    when=lambda x: x.rank > 0,
    widen=True,
)
def scaled_afterwards(
    x: Expr, scale: Expr, bias: Expr | None = None, *, axis: int, site: Site, **attributes: Any
) -> Sequence[Expr]:
    """Normalizes with a scale of ones. The arithmetic that follows can broadcast."""
    ones = op.Expand(x.constant(1), x.vector(*map(x.size, range(x.rank)[axis:])))
    count = len(site.node.outputs)
    y, *statistics = results("LayerNormalization", count, x, ones, axis=axis, **attributes)
    return [y * scale if bias is None else y * scale + bias, *statistics]


@centring("LayerNormalization", uses="Add LayerNormalization ReduceMean Sub", widen=True)
def centred_layer_normalization(
    x: Expr, *parameters: Expr | None, axis: int, site: Site, **attributes: Any
) -> Sequence[Expr]:
    mean, count = op.ReduceMean(x, axes=[*range(axis % x.rank, x.rank)]), len(site.node.outputs)
    found = results("LayerNormalization", count, x - mean, *parameters, axis=axis, **attributes)
    if count > 1:
        found[1] = found[1] + mean.cast(found[1].dtype)
    return found


@centring("InstanceNormalization", uses="InstanceNormalization ReduceMean Sub", widen=True)
def centred_instance_normalization(x: Expr, scale: Expr, bias: Expr, *, epsilon: float) -> Expr:
    mean = op.ReduceMean(x, axes=[*range(2, x.rank)])
    return op.InstanceNormalization(x - mean, scale, bias, epsilon=epsilon)
