"""Division of uint64 by division of int64."""

from __future__ import annotations

from lowering.common.dtypes import INT64, UINT64
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Div", types=[UINT64], uses="Add BitShift Div Less Mul Not Sub Where")
def unsigned_div(x: Expr, y: Expr) -> Expr:
    """Half the dividend fits in int64. Twice its quotient is at most one short."""
    half, signed = op.BitShift(x, 1, direction="RIGHT"), y.cast(INT64)
    is_huge = signed < 0
    divisor = op.Where(is_huge, 2**63 - 1, signed)
    guess = op.Where(is_huge, 0, half.cast(INT64) / divisor * 2).cast(UINT64)
    is_short = ~(x - guess * y < y)
    return guess + is_short.cast(UINT64)
