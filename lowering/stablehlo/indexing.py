"""Gathers and scatters. Indices are within bounds, so StableHLO's clamping changes nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lowering.common.dtypes import INT64
from lowering.core.sizes import Shape
from lowering.core.tensor import Tensor, broadcast_shape, stack
from lowering.mlir.bindings import Value
from lowering.mlir.module import integer_array
from lowering.stablehlo.emitter import emitter_of, static


def gather(x: Tensor, indices: Mapping[int, Tensor], shape: Shape) -> Value:
    """An axis along which no index varies is copied in slices."""
    extents, places = broadcast_shape([*indices.values()]), dict(indices)
    others = [axis for axis in range(x.rank) if axis not in indices and x.shape[axis] != 1]
    sliced = [axis for axis in others if extents[axis] == 1]
    places |= {axis: x.positions(axis) for axis in others if axis not in sliced}
    listed = [1 if axis in sliced else size for axis, size in enumerate(shape)]
    starts = stack([places[axis].broadcast(listed).squeeze(sliced) for axis in sorted(places)], -1)
    numbers = _dimension_numbers(
        "gather",
        offset_dims=sliced,
        collapsed_slice_dims=[axis for axis in range(x.rank) if axis not in sliced],
        start_index_map=sorted(places),
        index_vector_dim=starts.rank - 1,
    )
    sizes = integer_array([n if axis in sliced else 1 for axis, n in enumerate(static(x.shape))])
    return emitter_of(x).hlo(
        "gather", x.dtype, shape, x, starts, dimension_numbers=numbers, slice_sizes=sizes
    )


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


def _dimension_numbers(op: str, **fields: int | list[int]) -> str:
    listed = (f"{name} = {given}" for name, given in fields.items() if given != [])
    return f"#stablehlo.{op}<{', '.join(listed)}>"
