"""Gathers and scatters. Indices are within bounds, so StableHLO's clamping changes nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lowering.common.dtypes import INT64
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor, broadcast_shape, stack
from lowering.mlir.bindings import Value
from lowering.mlir.module import integer_array
from lowering.stablehlo.dimensions import is_static
from lowering.stablehlo.emitter import emitter_of


def gather(x: Tensor, indices: Mapping[int, Tensor], shape: Shape) -> Value:
    """A static axis along which no index varies is copied in slices."""
    extents, places = broadcast_shape([*indices.values()]), dict(indices)
    others = [axis for axis in range(x.rank) if axis not in indices and x.shape[axis] != 1]
    slices = {
        axis: n for axis in others if extents[axis] == 1 and isinstance(n := x.shape[axis], int)
    }
    sliced = list(slices)
    places |= {axis: x.positions(axis) for axis in others if axis not in sliced}
    listed = [1 if axis in sliced else size for axis, size in enumerate(shape)]
    starts = _index_vectors([places[axis] for axis in sorted(places)], listed, sliced)
    if x.rank - len(sliced) == 1 and not is_static(shape):
        x = x.unsqueeze([-1])  # IREE rewrites a gather along one axis with a static reshape.
    numbers = _dimension_numbers(
        "gather",
        offset_dims=sliced,
        collapsed_slice_dims=[axis for axis in range(x.rank) if axis not in sliced],
        start_index_map=sorted(places),
        index_vector_dim=starts.rank - 1,
    )
    return emitter_of(x).hlo(
        "gather",
        x.dtype,
        shape,
        x,
        starts,
        dimension_numbers=numbers,
        slice_sizes=integer_array([slices.get(axis, 1) for axis in range(x.rank)]),
    )


def _index_vectors(
    indices: Sequence[Tensor], shape: Sequence[Dim], without: Sequence[int]
) -> Tensor:
    """Returns the indices, broadcast to `shape`, side by side along a new last axis."""
    if is_static(shape):
        return stack([index.broadcast(shape).squeeze(without) for index in indices], -1)
    # In IREE this is one kernel, where a concatenation would be one for each index.
    kept = [dim for axis, dim in enumerate(shape) if axis not in without]
    vectors, *others = (index.squeeze(without).unsqueeze([-1]) for index in indices)
    for place, index in enumerate(others, 1):
        vectors = index.builder.arange(len(indices)).eq(place).where(index, vectors)
    return vectors.broadcast([*kept, len(indices)])


def scatter(x: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: str) -> Value:
    emitter, axes = emitter_of(x), list(range(x.rank))
    if not axes:
        origin = x.builder.constant(0, INT64)
        return emitter.value(x.reshape([1]).scatter([origin], updates, combine).reshape([]))
    numbers = _dimension_numbers(
        "scatter",
        inserted_window_dims=axes,
        scatter_dims_to_operand_dims=axes,
        index_vector_dim=updates.rank,
    )
    return emitter.with_body(
        "scatter",
        [emitter.tensor_type(x.dtype, x.shape)],
        [x, stack(indices, -1), updates],
        [x.dtype, x.dtype],
        lambda old, new: new if combine == "none" else old.apply(combine, new),
        scatter_dimension_numbers=numbers,
    ).result


def with_row(rows: Tensor, index: Tensor, row: Tensor) -> Value:
    """Returns `rows`, with `row` at this place along the first axis."""
    emitter = emitter_of(rows)
    numbers = _dimension_numbers(
        "scatter",
        update_window_dims=list(range(1, rows.rank)),
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        index_vector_dim=1,
    )
    return emitter.with_body(
        "scatter",
        [emitter.tensor_type(rows.dtype, rows.shape)],
        [rows, index.reshape([1, 1]), row.unsqueeze([0])],
        [rows.dtype, rows.dtype],
        lambda _, new: new,
        scatter_dimension_numbers=numbers,
    ).result


def _dimension_numbers(op: str, **fields: int | list[int]) -> str:
    listed = (f"{name} = {given}" for name, given in fields.items() if given != [])
    return f"#stablehlo.{op}<{', '.join(listed)}>"
