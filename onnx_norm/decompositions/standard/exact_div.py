"""Division of int32 in float, corrected by its remainder."""

from __future__ import annotations

from lowering.common.dtypes import (
    FLOAT,
    INT32,
)
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op

_USES = "Add Div Greater Less Mul Not Sub Where Xor"


@decomposition("Div", since=11, types=[INT32], uses=_USES)
def exact_div(x: Expr, y: Expr) -> Expr:
    """In negative magnitudes, as the least int32 has no positive one."""
    a, b = op.Where(x < 0, x, 0 - x), op.Where(y < 0, y, 0 - y)
    # A little short, so that the remainder keeps its sign and does not overflow.
    quotient = _short_quotient(a, b)
    quotient = quotient + _short_quotient(a - quotient * b, b)
    quotient = quotient + (~(a - quotient * b > b)).cast(INT32)
    return op.Where(op.Xor(x < 0, y < 0), 0 - quotient, quotient)


def _short_quotient(a: Expr, b: Expr) -> Expr:
    return (a.cast(FLOAT) / b.cast(FLOAT) * (1 - 2.0**-20)).cast(INT32)
