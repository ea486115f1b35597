"""(x - mean) / deviation. ONNX's function body takes a variance that cancels far from 0."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

# As in that body.
_EPSILON = 1e-9


@decomposition(
    "MeanVarianceNormalization",
    types=WIDE_FLOATS,
    uses="Add Div Mul ReduceMean Sqrt Sub",
    grade=Grade.ROUNDING,
)
def mean_variance_normalization(x: Expr, *, axes: Sequence[int]) -> Expr:
    centred = x - op.ReduceMean(x, axes=axes)
    return centred / (op.Sqrt(op.ReduceMean(centred * centred, axes=axes)) + _EPSILON)
