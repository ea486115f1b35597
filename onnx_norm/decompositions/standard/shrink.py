"""x + bias below -lambd, x - bias above lambd, and 0 between."""

from __future__ import annotations

from lowering.common.dtypes import INTEGERS, finite_range
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


def _is_whole(x: Expr, *, bias: float, lambd: float) -> bool:
    return bias.is_integer() and 0 <= lambd <= finite_range(x.dtype)[1]


@decomposition("Shrink", types=INTEGERS, uses="Add Greater Less Sub Where", when=_is_whole)
def shrink(x: Expr, *, bias: float, lambd: float) -> Expr:
    amount, rest = x.constant(int(bias)), x.constant(0)
    if x.dtype.is_signed():
        rest = op.Where(x < -int(lambd), x + amount, rest)
    return op.Where(x > int(lambd), x - amount, rest)
