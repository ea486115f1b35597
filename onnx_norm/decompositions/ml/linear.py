"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.dtypes import FLOAT
from onnx_norm.decompositions.ml._scores import (
    as_rows,
    best_label,
    either_label,
    matrix,
    transformed,
    two_classes,
)
from onnx_norm.decompositions.registry import ml
from onnx_norm.rewriter.expr import Expr


@ml("LinearRegressor")
def linear_regressor(
    x: Expr,
    *,
    coefficients: Sequence[float],
    targets: int,
    post_transform: str,
    intercepts: Sequence[float] = (),
) -> Expr:
    scores = _product(x, coefficients, targets)
    if len(intercepts) == targets:
        scores += scores.constant(intercepts)
    return transformed(scores, post_transform, targets)


@ml("LinearClassifier")
def linear_classifier(
    x: Expr,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float],
    classlabels_ints: Sequence[int],
    post_transform: str,
    multi_class: int,
) -> list[Expr]:
    """`multi_class` only says how it was trained."""
    scores = _product(x, coefficients, len(intercepts)) + x.constant(intercepts, FLOAT)
    if len(intercepts) > 1:
        return [
            best_label(scores, classlabels_ints),
            transformed(scores, post_transform, len(intercepts)),
        ]
    if len(classlabels_ints) != 2:
        return [either_label(scores > 0, (0, 1)), transformed(scores, post_transform, 1)]
    both = two_classes(scores, post_transform, is_probability=True)
    return [either_label(scores > 0, classlabels_ints), both]


def _product(x: Expr, coefficients: Sequence[float], columns: int) -> Expr:
    return as_rows(x).cast(FLOAT) @ x.constant(
        matrix(coefficients, columns, "coefficients").T, FLOAT
    )
