"""log(1 + x), corrected for the rounding of 1 + x."""

from __future__ import annotations

import math

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "Log1p",
    types=WIDE_FLOATS,
    uses="Add Div Equal Less Log Mul Sub Where",
    grade=Grade.ROUNDING,
)
def log1p(x: Expr) -> Expr:
    rounded = 1 + x
    corrected = op.Log(rounded) * (x / (rounded - 1))
    return op.Where(op.Equal(rounded, 1), x, op.Where(x < math.inf, corrected, x))
