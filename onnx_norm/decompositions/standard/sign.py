"""The sign of an unsigned integer is a test for zero."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr
from onnx_norm.types.elements import BOOL, UNSIGNED


@decomposition("Sign", types=UNSIGNED, uses="")
def sign(x: Expr) -> Expr:
    return x.cast(BOOL).cast(x.dtype)
