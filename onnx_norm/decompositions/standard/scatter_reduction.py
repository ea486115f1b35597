"""A scatter with a reduction: sort the updates, combine those of one place, and scatter once."""

from __future__ import annotations

from lowering.common.dtypes import (
    BOOL,
)
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard.flat_gather import flat_positions
from onnx_norm.decompositions.standard.scatter_rows import as_rows, has_static_depth
from onnx_norm.rewriter.expr import Expr, op, results

_COMBINE = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_LOGICAL = {"add": "Or", "mul": "And", "max": "Or", "min": "And"}
# A dynamic number of updates is taken to be below 2**31.
_DYNAMIC_STEPS = 31
_USES = """Abs Add And Concat Equal Expand Gather Greater Less Max Min Mul Or Range Reshape
    ScatterND Shape Slice Sub TopK Unsqueeze Where"""


def _combines(data: Expr, indices: Expr, *, op_type: str, reduction: str = "none") -> bool:
    has_shapes = has_static_depth(data, indices) if op_type == "ScatterND" else data.rank > 0
    return has_shapes and reduction in _COMBINE


@decomposition("ScatterND", uses=_USES, lifts="reduction", when=_combines)
def scatter_nd_reduction(data: Expr, indices: Expr, updates: Expr, *, reduction: str) -> Expr:
    return _reduced_into(*as_rows(data, indices, updates), reduction).reshape_like(data)


@decomposition("ScatterElements", uses=_USES, lifts="reduction", when=_combines)
def scatter_elements_reduction(
    data: Expr, indices: Expr, updates: Expr, *, axis: int, reduction: str
) -> Expr:
    rows, changes = flat_positions(data, indices, axis).reshape(-1), updates.reshape(-1, 1)
    return _reduced_into(data.reshape(-1, 1), rows, changes, reduction).reshape_like(data)


def _reduced_into(table: Expr, rows: Expr, changes: Expr, reduction: str) -> Expr:
    """`rows` has a row of `table` for each row of `changes`."""
    combine = op[(_LOGICAL if table.dtype == BOOL else _COMBINE)[reduction]]
    count, height = rows.size(0), table.size(0)
    rows, order = results("TopK", 2, rows, rows.vector(count))
    changes, places = op.Gather(changes, order), rows.arange(count)
    # Each step doubles the number of earlier updates of its row that an update includes.
    steps = max(count - 1, 0).bit_length() if isinstance(count, int) else _DYNAMIC_STEPS
    for distance in (2**step for step in range(steps)):
        earlier = op.Max(places - distance, 0)
        is_same = op.Equal(op.Gather(rows, earlier), rows) & (places > distance - 1)
        changes = op.Where(
            is_same.unsqueeze(1), combine(op.Gather(changes, earlier), changes), changes
        )
    # All but the last of each row go to a spare row.
    following = op.Gather(op.Concat(rows, rows.constant([-1]), axis=0), places + 1)
    goals = op.Where(op.Equal(following, rows), rows.index(height), rows)
    spare = op.Concat(table, table.zeros(1, table.size(1)), axis=0)
    # Abs changes nothing. It shows a later run that the rows are not negative.
    scattered = op.ScatterND(
        spare, op.Abs(goals.unsqueeze(1)), combine(op.Gather(table, rows), changes)
    )
    return scattered.slice(0, 0, height)
