"""log(sum(exp(x - max))) + max, without the overflow of ONNX's function body."""

from __future__ import annotations

from typing import Any

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "ReduceLogSumExp",
    types=WIDE_FLOATS,
    uses="Add Clip Exp Log ReduceMax ReduceSum Sub",
    grade=Grade.ROUNDING,
)
def reduce_log_sum_exp(x: Expr, *axes: Expr, **attributes: Any) -> Expr:
    def finite_maximum(**keepdims: int) -> Expr:
        return op.Clip(op.ReduceMax(x, *axes, **(attributes | keepdims)))

    shifted = op.Exp(x - finite_maximum(keepdims=1))
    return op.Log(op.ReduceSum(shifted, *axes, **attributes)) + finite_maximum()
