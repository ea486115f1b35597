"""The sign of an unsigned integer is a test for zero."""

from __future__ import annotations

from lowering.common.dtypes import BOOL, UNSIGNED
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr


@decomposition("Sign", types=UNSIGNED, uses="")
def sign(x: Expr) -> Expr:
    return x.cast(BOOL).cast(x.dtype)
