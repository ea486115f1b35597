"""ScatterND into the rows of a matrix, by one index that is not negative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lowering.common.dtypes import INT64
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard.flatten import as_matrix
from onnx_norm.rewriter.expr import Expr, op


def has_static_depth(data: Expr, indices: Expr) -> bool:
    return data.rank > 0 and bool(indices.dims and indices.dims[-1])


@decomposition(
    "ScatterND",
    uses="Abs Add Concat Gather Less Mul Reshape ScatterND Shape Unsqueeze Where",
    lifts="general-scatter-nd negative-indices",
    when=has_static_depth,
)
def scatter_rows(data: Expr, indices: Expr, updates: Expr, **attributes: Any) -> Expr:
    table, rows, changes = as_rows(data, indices, updates)
    # Abs changes nothing. It shows a later run that the rows are not negative.
    return op.ScatterND(table, op.Abs(rows.unsqueeze(1)), changes, **attributes).reshape_like(data)


def as_rows(data: Expr, indices: Expr, updates: Expr) -> tuple[Expr, Expr, Expr]:
    """The data and the updates as matrices, and the row of the one for each row of the other."""
    depth = (indices.dims or [])[-1] or 0
    rows = flat_index(data, as_matrix(indices.cast(INT64), indices.rank - 1), range(depth))
    table = as_matrix(data, depth)
    return table, rows, updates.reshape_to(rows.size(0), table.size(1))


def flat_index(data: Expr, indices: Expr, axes: Sequence[int]) -> Expr:
    """The last axis of `indices` has an index for each of these axes."""
    flat = None
    for position, size in enumerate(data.sizes(axes)):
        index = indices.at(indices.rank - 1, position)
        index = op.Where(index < 0, index + size, index)
        flat = index if flat is None else flat * size + index
    assert flat is not None
    return flat
