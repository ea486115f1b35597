"""1 / x."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr
from onnx_norm.types.elements import WIDE_FLOATS


@decomposition("Reciprocal", types=WIDE_FLOATS, uses="Div")
def reciprocal(x: Expr) -> Expr:
    return 1 / x
