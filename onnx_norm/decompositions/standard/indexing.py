"""Operators that read and write at places given by tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lowering.common.dtypes import BOOL, INT64, STANDARD
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along, as_matrix, from_front, size_product
from onnx_norm.rewriter.expr import Expr, Size, loop, op, results


def _has_static_depth(x: Expr, indices: Expr) -> bool:
    """An index with more entries than `x` has axes is invalid, and has no decomposition."""
    return bool(indices.dims and 0 < (indices.dims[-1] or 0) <= x.rank)


def _indexing(op_type: str, when: Callable[..., bool] = lambda: True) -> Callable[..., Any]:
    uses = f"Abs Add Concat Gather Less Shape Unsqueeze Where {op_type}"
    return decomposition(op_type, since=11, uses=uses, lifts="negative-indices", when=when)


@_indexing("Gather")
@_indexing("GatherElements")
@_indexing("GatherND", _has_static_depth)
@_indexing("ScatterElements")
def positive_indices(
    x: Expr, indices: Expr, *updates: Expr, op_type: str, **attributes: Any
) -> Expr:
    """A negative index counts from the end."""
    if op_type == "GatherND":
        first, depth = attributes.get("batch_dims", 0), (indices.dims or [])[-1] or 0
        sizes = x.vector(*(x.size(axis) for axis in range(first, first + depth)))
    else:
        sizes = x.index(x.size(attributes.get("axis", 0)))
    # Abs changes nothing. It shows a later run that they are not negative.
    positive = op.Abs(from_front(indices, sizes.cast(indices.dtype)))
    return op[op_type](x, positive, *updates, **attributes)


@decomposition(
    "GatherElements",
    uses="Add Gather Less Mul Range Reshape Shape Unsqueeze Where",
    lifts="partial-gather",
    when=lambda data: data.rank > 0,
)
def flat_gather(data: Expr, indices: Expr, *, axis: int) -> Expr:
    """GatherElements is a Gather from the flattened data."""
    return op.Gather(data.reshape(-1), _flat_positions(data, indices, axis))


def _has_constant_indices(x: Expr, indices: Expr) -> bool:
    return indices.elements is not None and isinstance(x.size(0), int)


@decomposition(
    "Gather",
    uses="Gather Reshape",
    lifts="indexed-shape",
    when=lambda x, indices, *, axis: axis in (0, -x.rank) and _has_constant_indices(x, indices),
)
def plain_indices(x: Expr, indices: Expr, *, axis: int) -> Expr:
    """Gathers by a scalar or a list, counted from the front."""
    assert indices.elements is not None and x.dims is not None
    positive = indices.elements % x.dims[0]
    y = op.Gather(x, indices.constant(positive.ravel() if positive.ndim else positive))
    return y.reshape_to(*positive.shape, *x.leading_sizes(x.rank)[1:]) if positive.ndim > 1 else y


@decomposition(
    "GatherND",
    uses="Concat Gather GatherND Mul Reshape Shape Unsqueeze",
    lifts="deep-slices",
    when=_has_static_depth,
)
def gather_rows(x: Expr, indices: Expr, **batch_dims: int) -> Expr:
    """Gathers each slice as one row."""
    sizes, first = (
        x.leading_sizes(x.rank),
        sum(batch_dims.values()) + ((indices.dims or [])[-1] or 0),
    )
    rows = op.GatherND(
        x.reshape_to(*sizes[:first], size_product(sizes[first:])), indices, **batch_dims
    )
    return rows.reshape_to(*indices.leading_sizes(-1), *sizes[first:])


@decomposition(
    "NonZero",
    since=11,
    uses="Compress Gather Range Shape Unsqueeze",
    lifts="long-searches",
    when=lambda x: x.rank in (0, 1),
)
def non_zero_by_compress(x: Expr) -> Expr:
    """Takes linear time. ONNX Runtime takes a scalar for a vector."""
    mask = (x if x.rank else x.unsqueeze(0)).cast(BOOL)
    return op.Compress(x.arange(mask.size(0)), mask).unsqueeze(0)


@decomposition(
    "Compress", since=11, uses="Compress Gather Range Shape", lifts="axis dynamic-shapes"
)
def compress_positions(x: Expr, condition: Expr, *, axis: int) -> Expr:
    """Only the positions are compressed."""
    return op.Gather(x, op.Compress(x.arange(x.size(axis)), condition), axis=axis)


def _flat_positions(data: Expr, indices: Expr, axis: int) -> Expr:
    """Returns the flat position of each element that GatherElements or ScatterElements indexes."""
    chosen, flat = indices.cast(INT64), data.index(0)
    for number in range(data.rank):
        size = data.index(data.size(number))
        if number == axis % data.rank:
            flat = flat * size + from_front(chosen, size)
        else:
            flat = flat * size + along(data.arange(indices.size(number)), number, data.rank)
    return flat


@decomposition(
    "ScatterND",
    uses="Abs Add Concat Gather Less Mul Reshape ScatterND Shape Unsqueeze Where",
    lifts="general-scatter-nd negative-indices",
    when=_has_static_depth,
)
def scatter_rows(data: Expr, indices: Expr, updates: Expr, **attributes: Any) -> Expr:
    """Scatters into the rows of a matrix, by one index that is not negative."""
    table, rows, changes = _as_rows(data, indices, updates)
    # Abs changes nothing. It shows a later run that the rows are not negative.
    return op.ScatterND(table, op.Abs(rows.unsqueeze(1)), changes, **attributes).reshape_like(data)


def _as_rows(data: Expr, indices: Expr, updates: Expr) -> tuple[Expr, Expr, Expr]:
    """Returns the data as a matrix, the row that each update goes to, and the updates as rows."""
    depth = (indices.dims or [])[-1] or 0
    rows = _flat_index(data, as_matrix(indices.cast(INT64), indices.rank - 1), range(depth))
    table = as_matrix(data, depth)
    return table, rows, updates.reshape_to(rows.size(0), table.size(1))


def _flat_index(data: Expr, indices: Expr, axes: Sequence[int]) -> Expr:
    """Returns one index for these axes together. The last axis of `indices` has one for each."""
    flat = None
    for position, size in enumerate(data.sizes(axes)):
        index = from_front(indices.at(indices.rank - 1, position), size)
        flat = index if flat is None else flat * size + index
    assert flat is not None
    return flat


_COMBINE = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_LOGICAL = {"add": "Or", "mul": "And", "max": "Or", "min": "And"}
# The number of updates is taken to be below 2**31.
_DISTANCES = [2**step for step in range(31)]
_SCATTER_USES = """Abs Add And Concat Equal Expand Gather Greater Less Loop Max Min Mul Or Range
    ReduceSum Reshape ScatterND Shape Slice Sub TopK Unsqueeze Where"""


def _combines(data: Expr, indices: Expr, *, op_type: str, reduction: str = "none") -> bool:
    has_shapes = _has_static_depth(data, indices) if op_type == "ScatterND" else data.rank > 0
    return has_shapes and reduction in _COMBINE


@decomposition("ScatterND", uses=_SCATTER_USES, lifts="reduction", when=_combines)
def scatter_nd_reduction(data: Expr, indices: Expr, updates: Expr, *, reduction: str) -> Expr:
    return _reduced_into(*_as_rows(data, indices, updates), reduction).reshape_like(data)


@decomposition("ScatterElements", uses=_SCATTER_USES, lifts="reduction", when=_combines)
def scatter_elements_reduction(
    data: Expr, indices: Expr, updates: Expr, *, axis: int, reduction: str
) -> Expr:
    rows, changes = _flat_positions(data, indices, axis).reshape(-1), updates.reshape(-1, 1)
    return _reduced_into(data.reshape(-1, 1), rows, changes, reduction).reshape_like(data)


def _reduced_into(table: Expr, rows: Expr, changes: Expr, reduction: str) -> Expr:
    """Sorts the updates, combines those of one row, and scatters once.

    `rows` has a row of `table` for each row of `changes`. Each doubling of their number takes 10
    nodes, or a turn of a Loop if that number is dynamic.
    """
    combine = op[(_LOGICAL if table.dtype == BOOL else _COMBINE)[reduction]]
    count, height = rows.size(0), table.size(0)
    if count == 0:
        return table
    _, order = results("TopK", 2, rows, rows.vector(count))
    rows, changes = op.Gather(rows, order), op.Gather(changes, order)
    places = rows.arange(count if isinstance(count, int) else order.size(0))

    def doubled(changes: Expr, distance: Size) -> Expr:
        """Doubles the number of earlier updates of its row that an update includes."""
        earlier = op.Max(places - distance, 0)
        is_same = op.Equal(op.Gather(rows, earlier), rows) & (places > distance - 1)
        return op.Where(
            is_same.unsqueeze(1), combine(op.Gather(changes, earlier), changes), changes
        )

    if isinstance(count, int):
        changes = functools.reduce(doubled, (n for n in _DISTANCES if n < count), changes)
    else:
        distances = rows.constant(_DISTANCES)
        steps = op.ReduceSum((distances < count).cast(INT64), axes=[0], keepdims=0)
        [changes] = loop(steps, [changes], lambda i, y: [doubled(y, distances.at(0, i))])
    # All but the last of each row go to a spare row.
    following = op.Gather(op.Concat(rows, rows.constant([-1]), axis=0), places + 1)
    goals = op.Where(op.Equal(following, rows), rows.index(height), rows)
    spare = op.Concat(table, table.zeros(1, table.size(1)), axis=0)
    # Abs changes nothing. It shows a later run that the rows are not negative.
    scattered = op.ScatterND(
        spare, op.Abs(goals.unsqueeze(1)), combine(op.Gather(table, rows), changes)
    )
    return scattered.slice(0, 0, height)


@decomposition(
    "OneHot",
    types=STANDARD,
    uses="Gather OneHot",
    when=lambda indices, depth, values: values.dtype != INT64,
)
def one_hot(indices: Expr, depth: Expr, values: Expr, **axis: int) -> Expr:
    """A OneHot of 0 and 1 chooses between the two values."""
    chosen = op.OneHot(
        indices.cast(INT64), depth.cast(INT64), values.constant([0, 1], INT64), **axis
    )
    return op.Gather(values, chosen)
