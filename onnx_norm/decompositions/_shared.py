"""Formulas that several domains use."""

from __future__ import annotations

from typing import NamedTuple

from lowering.common.dtypes import FLOAT, Array
from onnx_norm.decompositions.registry import rank_of
from onnx_norm.rewriter.expr import Expr, op


def squared_distances(a: Expr, b: Expr) -> Expr:
    """Returns the squared distances between rows. A matrix product would cancel for near ones."""
    differences = a.unsqueeze(1) - b
    return op.ReduceSum(differences * differences, axes=[2], keepdims=0)


class Standardized(NamedTuple):
    y: Expr
    mean: Expr | None = None
    inverse_deviation: Expr | None = None


def layer_norm(
    x: Expr,
    scale: Expr,
    bias: Expr | None,
    epsilon: float,
    axis: int = -1,
    *,
    statistics: bool = False,
) -> Standardized:
    if x.builder.has("LayerNormalization") and x.dtype == FLOAT and not statistics:
        return Standardized(op.LayerNormalization(x, scale, bias, axis=axis, epsilon=epsilon))
    mean = _mean_from(x, axis)
    y, _, inverse = rms_norm(x - mean, scale, epsilon, axis)
    return Standardized(y if bias is None else y + bias, mean, inverse)


def rms_norm(x: Expr, scale: Expr, epsilon: float, axis: int = -1) -> Standardized:
    root = op.Sqrt(_mean_from(x * x, axis) + epsilon)
    return Standardized(x / root * scale, None, op.Reciprocal(root))


def _mean_from(x: Expr, axis: int) -> Expr:
    return op.ReduceMean(x, axes=list(range(axis, 0 if axis < 0 else rank_of(x, "X"))))


def sorted_places(x: Expr, keys: Array, absent: int) -> Expr:
    """Returns where each element is among the sorted keys, by a binary search."""
    places = op.Expand(x.index(0), op.Shape(x))
    if not len(keys):
        return places + absent
    table = x.constant(keys)
    for bit in reversed(range((len(keys) - 1).bit_length())):
        further = op.Min(places + 2**bit, len(keys) - 1)
        places = op.Where(x < op.Gather(table, further), places, further)
    return op.Where(op.Equal(x, op.Gather(table, places)), places, absent)
