"""From a model's raw scores to its results."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lowering.common.dtypes import INT64, Array
from onnx_norm.decompositions.registry import Uncovered
from onnx_norm.rewriter.expr import Expr, op

# As ONNX Runtime numbers them.
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")


def as_rows(x: Expr) -> Expr:
    """A vector is one sample."""
    return x if x.rank > 1 else x.reshape(-1, x.size(-1))


def matrix(elements: Sequence[float], rows: int, name: str) -> Array:
    if rows < 1 or not elements or len(elements) % rows:
        raise Uncovered(f"{len(elements)} {name} in {rows} rows")
    return np.reshape(elements, (rows, -1))


def transformed(scores: Expr, transform: str, columns: int) -> Expr:
    """Only PROBIT applies to a single column."""
    if transform not in TRANSFORMS:
        raise Uncovered(f"the post_transform '{transform}'")
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or columns == 1:
        return scores
    if transform == "LOGISTIC":
        return op.Sigmoid(scores)
    if transform == "SOFTMAX":
        return op.Softmax(scores, axis=-1)
    greatest = op.ReduceMax(scores, axes=[-1])
    is_zero = ~(abs(scores) > 1e-7)
    shares = op.Where(is_zero, 0, op.Exp(scores - greatest))
    total = op.ReduceSum(shares, axes=[-1])
    return op.Where(is_zero, scores * op.Exp(-greatest), shares) / total


def two_classes(score: Expr, transform: str, *, is_probability: bool) -> Expr:
    """Returns the scores of both classes, from that of the second."""
    if transform == "PROBIT":
        raise Uncovered("PROBIT of one score for two classes")
    if transform == "LOGISTIC":
        return op.Sigmoid(op.Concat(-score, score, axis=1))
    return op.Concat(1 - score if is_probability else -score, score, axis=1)


def best_label(scores: Expr, labels: Sequence[int]) -> Expr:
    return op.Gather(scores.constant(labels, INT64), op.ArgMax(scores, axis=1, keepdims=0))


def either_label(is_second: Expr, labels: Sequence[int]) -> Expr:
    return op.Gather(is_second.constant(labels, INT64), is_second.reshape(-1).cast(INT64))


def _probit(p: Expr) -> Expr:
    """Computes probit by Winitzki's approximation of the inverse of erf, as ONNX Runtime does."""
    x, a = 2 * p - 1, 0.147
    logarithm = op.Log((1 - x) * (1 + x))
    v = 2 / (3.14159 * a) + 0.5 * logarithm
    size = math.sqrt(2) * op.Sqrt(op.Sqrt(v * v - logarithm / a) - v)
    return op.Where(x < 0, -size, size)
