"""log(1 + x), corrected for the rounding of 1 + x."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS, finite_range
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "Log1p",
    types=WIDE_FLOATS,
    uses="Add Div Equal Greater Log Mul Or Sub Where",
    grade=Grade.ROUNDING,
)
def log1p(x: Expr) -> Expr:
    rounded = 1 + x
    corrected = op.Log(rounded) * (x / (rounded - 1))
    is_tiny_or_infinite = op.Equal(rounded, 1) | (x > finite_range(x.dtype)[1])
    return op.Where(is_tiny_or_infinite, x, corrected)
