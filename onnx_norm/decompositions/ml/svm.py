"""Support vector machines, as libsvm evaluates them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lowering.common.dtypes import FLOAT, INT64, Array
from onnx_norm.decompositions._shared import squared_distances
from onnx_norm.decompositions.ml._scores import (
    as_rows,
    best_label,
    matrix,
    transformed,
    two_classes,
)
from onnx_norm.decompositions.registry import Uncovered, ml
from onnx_norm.rewriter.expr import Expr, loop, op

# Of libsvm's iteration for probabilities.
_MAX_SWEEPS, _TOLERANCE = 100, 0.005


@ml("SVMRegressor")
def svm_regressor(
    x: Expr,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    n_supports: int,
    one_class: int,
    kernel_type: str,
    post_transform: str,
    kernel_params: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
) -> Expr:
    """ONNX Runtime ignores `post_transform` here."""
    x = as_rows(x).cast(FLOAT)
    if n_supports:
        x = _kernels(
            x, matrix(support_vectors, n_supports, "support_vectors"), kernel_type, kernel_params
        )
    y = x @ x.constant(np.reshape(coefficients, (-1, 1))) + rho[0]
    return op.Where(y > 0, y.constant(1), -1) if one_class else y


@ml("SVMClassifier")
def svm_classifier(
    x: Expr,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int],
    kernel_type: str,
    post_transform: str,
    kernel_params: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
) -> list[Expr]:
    x, labels = as_rows(x).cast(FLOAT), classlabels_ints
    classes = len(labels)
    if not sum(vectors_per_class):
        scores = x @ x.constant(matrix(coefficients, classes, "coefficients").T) + rho[0]
        label = best_label(scores, labels)
        if classes == 2 and not prob_a:
            best = op.ReduceMax(scores, axes=[1], keepdims=0)
            is_sure = ~(best < 0.5) if min(coefficients) >= 0 else best > 0
            label = op.Where(is_sure, labels[1], label)
        return [label, transformed(scores, post_transform, classes)]

    vectors = matrix(support_vectors, sum(vectors_per_class), "support_vectors")
    firsts, seconds = np.triu_indices(classes, 1)
    weights = _pair_weights(matrix(coefficients, classes - 1, "coefficients"), vectors_per_class)
    margins = _kernels(x, vectors, kernel_type, kernel_params) @ x.constant(weights) + x.constant(
        rho
    )
    wins, ones = (margins > 0).cast(FLOAT), np.eye(classes)
    votes = wins @ x.constant(ones[firsts]) + (1 - wins) @ x.constant(ones[seconds])
    if prob_a:
        odds = op.Sigmoid(-(margins * x.constant(prob_a) + x.constant(prob_b)))
        scores = transformed(
            _coupled(op.Clip(odds, 1e-7, 1 - 1e-7), classes), post_transform, classes
        )
    elif classes == 2:
        scores = two_classes(margins, post_transform, is_probability=post_transform != "NONE")
    else:
        scores = transformed(margins, post_transform, len(firsts))
    return [best_label(votes, labels), scores]


def _kernels(x: Expr, vectors: Array, kind: str, parameters: Sequence[float]) -> Expr:
    gamma, offset, degree = parameters or (0, 0, 0)
    if kind == "RBF":
        return op.Exp(-gamma * squared_distances(x, x.constant(vectors)))
    products = x @ x.constant(vectors.T)
    if kind == "POLY":
        return op.Pow(gamma * products + offset, degree)
    if kind == "SIGMOID":
        return op.Tanh(gamma * products + offset)
    if kind != "LINEAR":
        raise Uncovered(f"the kernel '{kind}'")
    return products


def _pair_weights(coefficients: Array, counts: Sequence[int]) -> Array:
    """Returns each vector's weight in each pair of classes. It has one for each other class."""
    owners = np.repeat(np.arange(len(counts)), counts)[:, None]
    firsts, seconds = np.triu_indices(len(counts), 1)
    return np.select(
        [owners == firsts, owners == seconds], [coefficients[seconds - 1].T, coefficients[firsts].T]
    )


def _coupled(odds: Expr, classes: int) -> Expr:
    """Couples pairwise probabilities by the second method of Wu, Lin and Weng (2004).

    Each sample stops where libsvm would, since that is far from converged.
    """
    firsts, seconds = np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * len(firsts))
    places[firsts, seconds], places[seconds, firsts] = np.arange(2 * len(firsts)).reshape(2, -1)
    listed = op.Concat(odds, 1 - odds, odds.zeros(odds.size(0), 1), axis=1)
    r = op.Gather(listed, odds.constant(places, INT64), axis=1)
    ones = odds.constant(np.eye(classes))
    diagonal = op.ReduceSum(r * r, axes=[1], keepdims=0)
    q = ones * diagonal.unsqueeze(1) - r * r.transpose(0, 2, 1)

    def residuals(p: Expr) -> Expr:
        qp = op.ReduceSum(q * p.unsqueeze(1), axes=[2], keepdims=0)
        return op.ReduceSum(p * qp, axes=[1]) - qp

    def is_far(p: Expr) -> Expr:
        is_large = abs(residuals(p)) > _TOLERANCE / classes  # A NaN ends the iteration.
        return op.ReduceMax(is_large.cast(FLOAT), axes=[1]) > 0

    def update(index: Expr, p: Expr) -> list[Expr]:
        moved = p + ones.at(0, index) * residuals(p) / diagonal
        return [moved / op.ReduceSum(moved, axes=[1])]

    def sweep(_: Expr, p: Expr) -> list[Expr]:
        return [op.Where(is_far(p), *loop(p.index(classes), [p], update), p)]

    def is_done(p: Expr) -> Expr:
        return op.ReduceMax(is_far(p).cast(FLOAT), keepdims=0) < 1

    start = odds.zeros(odds.size(0), classes) + 1 / classes
    return loop(odds.index(_MAX_SWEEPS), [start], sweep, is_done=is_done)[0]
