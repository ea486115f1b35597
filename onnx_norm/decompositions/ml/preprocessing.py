"""Operators that transform features one by one, or row by row."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowering.common.dtypes import DOUBLE, FLOAT, INT64
from onnx_norm.decompositions.ml._scores import as_rows
from onnx_norm.decompositions.registry import Uncovered, ml, rank_of
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@ml("Scaler")
def scaler(x: Expr, *, offset: Sequence[float], scale: Sequence[float]) -> Expr:
    x = x if x.dtype == DOUBLE else x.cast(FLOAT)
    return ((x - _per_feature(x, offset)) * _per_feature(x, scale)).cast(FLOAT)


@ml("Imputer", grade=Grade.EXACT)
def imputer(
    x: Expr,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
) -> Expr:
    replaced, values = replaced_value_float, imputed_value_floats
    if x.dtype.is_integer():
        replaced, values = replaced_value_int64, imputed_value_int64s
    if not values:
        raise Uncovered("imputed values of another type than its operand's")
    is_missing = op.IsNaN(x) if math.isnan(replaced) else op.Equal(x, replaced)
    fill, width = _per_feature(x, values), x.size(-1)
    if len(values) > 1 and width != len(values):  # If they do not fit, the first serves all.
        fill = op.Gather(fill, op.Where(op.Equal(x.index(width), len(values)), x.arange(width), 0))
    return op.Where(is_missing, fill, x)


@ml("Normalizer")
def normalizer(x: Expr, *, norm: str) -> Expr:
    x = x.cast(FLOAT)
    if norm == "MAX":  # Not of the absolute values, as in ONNX Runtime.
        size = op.ReduceMax(x, axes=[-1])
    elif norm in ("L1", "L2"):
        size = op[f"Reduce{norm}"](x, axes=[-1])
    else:
        raise Uncovered(f"the norm '{norm}'")
    return x / op.Where(op.Equal(size, 0), 1, size)


@ml("Binarizer", grade=Grade.EXACT)
def binarizer(x: Expr, *, threshold: float) -> Expr:
    if x.dtype.is_integer():
        return (x.cast(INT64) > math.floor(min(max(threshold, -(2.0**63)), 2**63 - 1))).cast(
            x.dtype
        )
    return (x.widened() > threshold).cast(x.dtype)


@ml("ArrayFeatureExtractor", grade=Grade.EXACT)
def array_feature_extractor(x: Expr, indices: Expr) -> Expr:
    return op.Gather(x.reshape(1, -1) if rank_of(x, "X") == 1 else x, indices.reshape(-1), axis=-1)


@ml("FeatureVectorizer")
def feature_vectorizer(*parts: Expr, inputdimensions: Sequence[int]) -> Expr:
    """Each part is cut, or filled with zeros, to its stated width."""
    columns = []
    for part, width in zip(parts, inputdimensions, strict=False):
        rows = (op.Flatten(part) if rank_of(part, "X") > 1 else as_rows(part)).cast(FLOAT)
        if rows.size(1) != width:
            rows = op.Pad(rows, pads=[0, 0, 0, width]).slice(1, 0, width)
        columns.append(rows)
    return op.Concat(*columns, axis=1)


def _per_feature(x: Expr, values: Sequence[float]) -> Expr:
    dims = x.dims or []
    # Past rank 2, ONNX Runtime repeats them every so many elements as the second axis has.
    if len(values) > 1 and len(dims) > 2 and not dims[1] == dims[-1] == len(values):
        raise Uncovered(f"a value for each feature at rank {len(dims)}")
    return x.constant(values[0] if len(values) == 1 else values)
