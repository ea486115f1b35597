"""(x - mean) / sqrt(variance + epsilon) * scale + bias, with the running statistics."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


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
    """`momentum` matters only in training. `spatial` shows in the parameters' rank."""
    scale, bias, mean, variance = (along(p.cast(x.dtype), 1, x.rank) for p in parameters)
    return (x - mean) * (scale / op.Sqrt(variance + epsilon)) + bias
