"""NonZero needs only a mask."""

from __future__ import annotations

from lowering.common.dtypes import BOOL, FLOATS, INTEGERS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("NonZero", types=[*INTEGERS, *FLOATS], uses="NonZero")
def non_zero(x: Expr) -> Expr:
    return op.NonZero(x.cast(BOOL))
