"""1 / x."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr


@decomposition("Reciprocal", types=WIDE_FLOATS, uses="Div")
def reciprocal(x: Expr) -> Expr:
    return 1 / x
