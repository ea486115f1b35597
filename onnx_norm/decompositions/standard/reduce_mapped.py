"""The sum of magnitudes, or of squares, of integers."""

from __future__ import annotations

from typing import Any

from lowering.common.dtypes import INTEGERS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard.reduce_sum import reduce_sum
from onnx_norm.rewriter.expr import Expr


@decomposition("ReduceL1", types=INTEGERS, uses="Abs Add Div Mul ReduceSum Sub")
@decomposition("ReduceSumSquare", types=INTEGERS, uses="Add Div Mul ReduceSum Sub")
def reduce_mapped(x: Expr, *axes: Expr, op_type: str, **attributes: Any) -> Expr:
    return reduce_sum(abs(x) if op_type == "ReduceL1" else x * x, *axes, **attributes)
