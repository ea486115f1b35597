"""IsInf and IsNaN of an integer, which stays finite as a float."""

from __future__ import annotations

from typing import Any

from lowering.common.dtypes import FLOAT, INTEGERS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("IsInf", types=INTEGERS, uses="IsInf")
@decomposition("IsNaN", types=INTEGERS, uses="IsNaN")
def float_test(x: Expr, *, op_type: str, **attributes: Any) -> Expr:
    return op[op_type](x.cast(FLOAT), **attributes)
