"""log(sum(exp(x - max))) + max, without the overflow of ONNX's function body."""

from __future__ import annotations

import functools
from typing import Any

from lowering.common.dtypes import FLOATS, WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

_log_sum_exp = functools.partial(
    decomposition,
    "ReduceLogSumExp",
    uses="Add Clip Exp Log ReduceMax ReduceSum Sub",
    grade=Grade.ROUNDING,
)


@_log_sum_exp(types=WIDE_FLOATS)
@_log_sum_exp(types=FLOATS, lifts="finite_only", widen=True)
def reduce_log_sum_exp(x: Expr, *axes: Expr, **attributes: Any) -> Expr:
    def finite_maximum(**keepdims: int) -> Expr:
        return op.Clip(op.ReduceMax(x, *axes, **(attributes | keepdims)))

    shifted = op.Exp(x - finite_maximum(keepdims=1))
    return op.Log(op.ReduceSum(shifted, *axes, **attributes)) + finite_maximum()
