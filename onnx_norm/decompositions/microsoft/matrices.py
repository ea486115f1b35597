"""Operators on whole matrices."""

from __future__ import annotations

import math

from lowering.common.dtypes import INT32
from onnx_norm.decompositions.registry import Uncovered, microsoft, rank_of
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, loop, op


@microsoft("MatMulInteger16", grade=Grade.EXACT)
def mat_mul_integer16(a: Expr, b: Expr) -> Expr:
    return a.cast(INT32) @ b.cast(INT32)


@microsoft("Inverse", widen=True)
def inverse(x: Expr) -> Expr:
    """Gauss-Jordan elimination with partial pivoting, which turns [x | I] into [I | inverse]."""
    if rank_of(x, "X") < 2:
        raise Uncovered(f"an operand of rank {x.rank}")
    if isinstance(x.size(-1), int) and x.size(-1) == 0:
        return op.Identity(x)
    down, across, size = x.rank - 2, x.rank - 1, x.size(-1)
    rows = x.arange(size).unsqueeze(1)
    identity = op.Expand(rows.eq(x.arange(size)).cast(x.dtype), op.Shape(x))

    def eliminate(k: Expr, both: Expr) -> list[Expr]:
        def part(matrix: Expr, axis: int) -> Expr:
            return op.Gather(matrix, k.reshape(1), axis=axis)

        best = op.ArgMax(op.Where(rows < k, -1, abs(part(both, across))), axis=down)
        row = part(both, down)
        pivot = op.GatherElements(both, op.Expand(best, op.Shape(row)), axis=down)
        both, unit = op.Where(rows.eq(best), row, both), pivot / part(pivot, across)
        return [op.Where(rows.eq(k), unit, both - part(both, across) * unit)]

    [both] = loop(x.index(size), [op.Concat(x, identity, axis=across)], eliminate)
    return both.slice(across, size, 2 * size)


@microsoft("DynamicTimeWarping", grade=Grade.EXACT)
def dynamic_time_warping(costs: Expr) -> Expr:
    """Gives the rows and the columns of the cheapest path from the first corner to the last."""
    if rank_of(costs, "input") not in (2, 3):
        raise Uncovered(f"an operand of rank {costs.rank}")
    height, width = costs.size(-2), costs.size(-1)
    moves = _cheapest_moves(costs.reshape_to(height, width))

    def back(_: Expr, place: Expr) -> list[Expr]:
        row, column = place.at(0, 0), place.at(0, 1)
        move = op.GatherND(moves, place.vector(row + column, row))
        before = place - op.Gather(place.constant([[1, 1], [1, 0], [0, 1]]), move)
        return [op.Max(before, -1), place]  # It is never less, but this lets that be proved.

    def is_outside(place: Expr) -> Expr:
        return op.ReduceMin(place, keepdims=0) < 0

    last = costs.vector(height - 1, width - 1)
    _, path = loop(_diagonals(costs), [last], back, is_done=is_outside)
    steps = path.arange(path.size(0))
    return op.Gather(path, path.size(0) - 1 - steps).transpose(1, 0).cast(INT32)


def _cheapest_moves(costs: Expr) -> Expr:
    """By antidiagonal and row: a cell is reached aslant (0), from above (1) or from the left (2).

    The cells of an antidiagonal depend only on the two before it.
    """
    height, width = costs.size(0), costs.size(1)
    rows = costs.arange(height)

    def above(totals: Expr, edge: Expr) -> Expr:
        return op.Where(rows.eq(0), edge, op.Gather(totals, op.Max(rows - 1, 0)))

    def advance(diagonal: Expr, older: Expr, left: Expr) -> list[Expr]:
        never = costs.constant(math.inf)
        aslant, up = above(older, op.Where(diagonal.eq(0), 0, never)), above(left, never)
        # As in ONNX Runtime, any tie goes to the left, even one between the other two.
        is_aslant, is_up = (aslant < up) & (aslant < left), (up < aslant) & (up < left)
        columns = diagonal - rows
        inside = op.Min(op.Max(columns, 0), costs.index(width - 1))
        own = op.GatherElements(costs, inside.unsqueeze(1), axis=1).reshape(-1)
        totals = is_aslant.where(aslant, is_up.where(up, left)) + own
        move = is_aslant.where(0, is_up.where(1, costs.constant(2, INT32)))
        return [left, op.Where(columns.eq(inside), totals, never), move]

    start = costs.zeros(height) + math.inf
    return loop(_diagonals(costs), [start, start], advance)[2]


def _diagonals(costs: Expr) -> Expr:
    """Their number, which is 0 for an empty matrix."""
    height, width = costs.sizes([-2, -1])
    return op.Where(height * width > 0, height + width - 1, 0)
