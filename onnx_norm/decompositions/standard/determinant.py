"""Det."""

from __future__ import annotations

import math

from lowering.common.dtypes import FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, loop, op


@decomposition(
    "Det",
    since=11,
    types=FLOATS,
    uses="""Abs ArgMax Concat Div Equal Expand Gather Less Loop Mul Neg Range ReduceSum Shape
    Squeeze Sub Unsqueeze Where""",
    grade=Grade.ROUNDING,
    when=lambda x: x.rank >= 2,
    widen=True,
)
def determinant(x: Expr) -> Expr:
    """Gaussian elimination with partial pivoting, in a Loop over the columns.

    The number of nodes is fixed, and memory is that of a few copies of the operand.
    """
    count, down, across = x.size(-1), x.rank - 2, x.rank - 1
    rows = x.arange(count).unsqueeze(1)

    def eliminate(iteration: Expr, matrix: Expr, product: Expr) -> list[Expr]:
        def current(x: Expr, axis: int) -> Expr:
            return op.Gather(x, iteration.unsqueeze(0), axis=axis)

        # A NaN must become the pivot, or a pivot of 0 would hide it.
        sizes = abs(current(matrix, across))
        candidates = (rows < iteration).where(-1, (sizes < math.inf).where(sizes, math.inf))
        best = op.ArgMax(candidates, axis=down)
        is_best = rows.eq(best)
        top = op.ReduceSum(is_best.where(matrix, 0), axes=[down])
        pivot = current(top, across)
        # Rows up to this iteration's are not read again, so half of the swap is enough.
        rest = is_best.where(current(matrix, down), matrix)
        factors = current(rest, across) / pivot.eq(0).where(1, pivot)
        return [rest - factors * top, product * best.eq(iteration).where(pivot, -pivot)]

    one = op.Expand(x.constant(1), x.vector(*x.leading_sizes(-2), 1, 1))
    product = one if count == 0 else loop(x.index(count), [x, one], eliminate)[1]
    return op.Squeeze(product, axes=[down, across])
