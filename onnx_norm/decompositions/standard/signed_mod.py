"""x - (x / y) y has the sign of x. Without `fmod`, the result has that of y."""

from __future__ import annotations

from lowering.common.dtypes import (
    SIGNED,
)
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Mod", types=SIGNED, uses="Add And Div Equal Less Mul Not Sub Where Xor")
def signed_mod(x: Expr, y: Expr, *, fmod: int) -> Expr:
    divisor = op.Where(op.Equal(y, -1), 1, y)  # The least integer over -1 would overflow.
    rest = x - x / divisor * divisor
    if fmod:
        return rest
    return op.Where(op.Xor(rest < 0, y < 0) & ~op.Equal(rest, 0), rest + y, rest)
