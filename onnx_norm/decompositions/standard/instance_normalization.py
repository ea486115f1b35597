"""(x - mean) / sqrt(variance + epsilon) * scale + bias, over the spatial axes."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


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
