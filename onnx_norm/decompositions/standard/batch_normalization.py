"""(x - mean) / sqrt(variance + epsilon) * scale + bias, with the running statistics."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._channels import along_channels
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "BatchNormalization",
    types=WIDE_FLOATS,
    uses="Add Div Mul Sqrt Sub Unsqueeze",
    grade=Grade.ROUNDING,
    when=lambda x: x.rank > 0,
)
def batch_normalization(x: Expr, *parameters: Expr, epsilon: float, momentum: float) -> Expr:
    """`momentum` matters only in training."""
    scale, bias, mean, variance = (along_channels(p.cast(x.dtype), x.rank) for p in parameters)
    return (x - mean) * (scale / op.Sqrt(variance + epsilon)) + bias
