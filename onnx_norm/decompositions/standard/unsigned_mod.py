"""x - (x / y) y. With no signs, `fmod` makes no difference."""

from __future__ import annotations

from lowering.common.dtypes import UINT64
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr


@decomposition("Mod", types=[UINT64], uses="Div Mul Sub")
def unsigned_mod(x: Expr, y: Expr, *, fmod: int) -> Expr:
    return x - x / y * y
