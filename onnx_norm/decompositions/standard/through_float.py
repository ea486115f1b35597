"""Real functions of integers, which ONNX itself defines by a cast to a float and back."""

from __future__ import annotations

from typing import Any

from lowering.common.dtypes import DOUBLE, FLOAT, INTEGERS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import holds

_EXACT_IN_DOUBLE = [dtype for dtype in INTEGERS if holds(DOUBLE, dtype)]


@decomposition("Erf", types=INTEGERS, uses="Erf", grade=Grade.ROUNDING)
@decomposition("ReduceL2", types=INTEGERS, uses="ReduceL2", grade=Grade.ROUNDING)
@decomposition("ReduceLogSum", types=INTEGERS, uses="ReduceLogSum", grade=Grade.ROUNDING)
@decomposition("ReduceLogSumExp", types=INTEGERS, uses="ReduceLogSumExp", grade=Grade.ROUNDING)
@decomposition("Shrink", types=_EXACT_IN_DOUBLE, uses="Shrink", grade=Grade.ROUNDING)
def through_float(x: Expr, *axes: Expr, op_type: str, **attributes: Any) -> Expr:
    real = x.cast(FLOAT if op_type == "Erf" else DOUBLE)
    return op[op_type](real, *axes, **attributes).cast(x.dtype)
