"""Unique, by sorting."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.dtypes import BOOL, FLOATS, INT32, INT64
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import as_matrix, moved
from onnx_norm.rewriter.expr import Expr, loop, op, results


@decomposition(
    "Unique",
    since=11,
    uses="""Add Concat CumSum Equal Gather Greater IsNaN Loop Max Mul NonZero Not Or Range ReduceMax
    Reshape ScatterElements Shape Sub TopK Transpose Unsqueeze Where""",
    when=lambda x: x.rank >= 0,
)
def unique_by_sort(x: Expr, *, sorted: int, axis: int | None = None) -> Sequence[Expr]:
    """Sorts the items, and finds where each run of equal ones starts. NaN is last, as in NumPy.

    The number of nodes is fixed, and memory is linear. There is one sort for each element of an
    item, in a Loop.
    """
    if axis is None:
        x, axis = (x if x.rank == 1 else x.reshape(-1)), 0
    if x.size(axis) == 0:
        return [x, *[x.constant([], INT64)] * 3]
    rows = as_matrix(moved(x, axis, 0), 1) if x.rank > 1 else x.unsqueeze(1)
    count, keys = x.size(axis), [] if rows.size(1) == 0 else _keys(rows)
    places = x.arange(count)
    order = _lexical_order(keys, places) if keys else places
    earlier = op.Gather(order, op.Max(places - 1, 0))
    is_new = places.eq(0)
    for key in keys:
        differs = (~op.Gather(key, order).eq(op.Gather(key, earlier))).cast(INT32)
        is_new |= op.ReduceMax(differs, axes=[1], keepdims=0) > 0
    starts = op.NonZero(is_new).at(0, 0)
    firsts, ranks = op.Gather(order, starts), _inverse(order)
    groups = op.Gather(op.CumSum(is_new.cast(INT32), x.index(0)), ranks).cast(INT64) - 1
    counts = op.Gather(op.Concat(starts, x.vector(count), axis=0), x.arange(starts.size(0)) + 1)
    counts -= starts
    if not sorted:
        firsts = op.NonZero(op.Gather(is_new, ranks)).at(0, 0)
        listed = op.Gather(groups, firsts)
        groups, counts = op.Gather(_inverse(listed), groups), op.Gather(counts, listed)
    return op.Gather(x, firsts, axis=axis), firsts, groups, counts


def _inverse(order: Expr) -> Expr:
    return op.ScatterElements(order, order, order.arange(order.size(0)))


def _keys(rows: Expr) -> list[Expr]:
    """Returns what to sort by, the weightiest last. No sort can place a NaN itself."""
    if rows.dtype not in FLOATS:
        return [rows.cast(INT32) if rows.dtype == BOOL else rows]
    is_nan = op.IsNaN(rows)
    return [is_nan.where(0, rows), is_nan.cast(INT32)]


def _order(keys: Expr) -> Expr:
    """Returns the indices that sort a vector. Equal elements keep their order."""
    return results("TopK", 2, keys, keys.vector(keys.size(0)), largest=0)[1]


def _lexical_order(keys: Sequence[Expr], places: Expr) -> Expr:
    """Sorts the rows by each column in turn, from the last."""
    width = keys[0].size(1)

    def by_column(done: Expr | int, order: Expr) -> list[Expr]:
        for key in keys:
            order = op.Gather(order, _order(op.Gather(key.at(1, width - 1 - done), order)))
        return [order]

    [order] = by_column(0, places) if width == 1 else loop(places.index(width), [places], by_column)
    return order
