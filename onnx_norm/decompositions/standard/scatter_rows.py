"""ScatterND into the rows of a matrix, by one index that is not negative."""

from __future__ import annotations

from typing import Any

from onnx_ir import DataType

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.targets.target import Pattern


def _has_static_depth(data: Expr, indices: Expr) -> bool:
    return bool(indices.dims and indices.dims[-1])


@decomposition(
    "ScatterND",
    types=list(DataType),
    uses="Abs Add Flatten Gather Less Mul Reshape ScatterND Shape Slice Where",
    pattern=Pattern.GENERAL_SCATTER_ND,
    when=_has_static_depth,
)
def scatter_rows(data: Expr, indices: Expr, updates: Expr, **attributes: Any) -> Expr:
    depth, last = (indices.dims or [])[-1] or 0, indices.rank - 1
    listed, zero, row = op.Flatten(indices, axis=last), indices.constant(0), None
    for axis, size in enumerate(data.sizes(range(depth))):
        index = op.Slice(listed, starts=[axis], ends=[axis + 1], axes=[1])
        index = op.Where(index < zero, index + size, index)
        row = index if row is None else row * size + index
    table, changes = op.Flatten(data, axis=depth), op.Flatten(updates, axis=last)
    # Abs changes nothing. It shows a later run that the rows are not negative.
    return op.ScatterND(table, op.Abs(row), changes, **attributes).reshape_like(data)
