"""Gathers and scatters. TOSA's take a table `[N, K, C]` and, for each N, a list of rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from lowering.common.dtypes import BOOL, INT8, INT64, Array, neutral
from lowering.common.errors import Unsupported
from lowering.core.orders import inverse
from lowering.core.tensor import Tensor, concat
from lowering.tosa import layout, views
from lowering.tosa.views import Static, array_of, compact, joint_bounds

# Finding the repeated indices of a scatter compares each with every other.
MAX_COMPARISONS = 1 << 26
MAX_RUNS = 256
_ON_BYTES = {"or": "max", "and": "min"}


def _size(shape: Static, axes: Iterable[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def _row_numbers(indices: Mapping[int, Tensor], dims: Static) -> Tensor:
    """The indexed axes, counted as one."""
    total = next(iter(indices.values())).lift(0)
    for axis, index in indices.items():
        total = total * dims[axis] + compact(index).within(0, dims[axis] - 1)
    return total


def gather(x: Tensor, indices: Mapping[int, Tensor]) -> Tensor:
    dims = views.static(x.shape)
    if 0 in dims:
        raise Unsupported("an index is out of range")
    if len(indices) == 1 and (sliced := _as_slice(x, *next(iter(indices.items())))) is not None:
        return sliced
    if array_of(x) is None and (moved := _axis_by_axis(x, indices)) is not None:
        return moved
    order = views.stored_order(x)
    indexed = {axis: indices[axis] for axis in order if axis in indices}
    rows = _row_numbers(indexed, dims).broadcast(
        np.broadcast_shapes(*(views.static(compact(i).shape) for i in indices.values()))
    )
    extents = views.static(rows.shape)
    kept = [axis for axis in order if axis not in indices and dims[axis] > 1]
    batch = [axis for axis in kept if extents[axis] > 1]
    channels = [axis for axis in kept if extents[axis] == 1]
    listed = [axis for axis in order if axis not in kept]
    units = [axis for axis in listed if axis not in indices]
    table = x.transpose([*batch, *indexed, *units, *channels])
    table = table.reshape([_size(dims, batch), _size(dims, indexed), _size(dims, channels)])
    order = [*batch, *listed, *channels]
    rows = rows.transpose(order).reshape([_size(dims, batch), _size(extents, listed)])
    found = _rows_of(table, rows).reshape(dims[a] if a in kept else extents[a] for a in order)
    return found.transpose(inverse(order))


def _as_slice(x: Tensor, axis: int, index: Tensor) -> Tensor | None:
    """The gather as a slice, if it takes a run of neighbours."""
    array = array_of(compact(index))
    if array is None or array.size != array.shape[axis]:
        return None
    steps = set(np.diff(array.ravel()).tolist())
    if not (steps <= {1} or steps == {-1}):
        return None
    run = x.slice(axis, int(array.min()), array.size)
    if steps != {-1}:
        return run
    known = array_of(run)
    return layout.reverse(run, axis) if known is None else views.constant(x, np.flip(known, axis))


def _axis_by_axis(x: Tensor, indices: Mapping[int, Tensor]) -> Tensor | None:
    """For an NPU, which has no GATHER: constant lists of places, as slices and repeats."""
    if not views.emitter_of(x).agreement.integer_only:
        return None
    lists = {axis: array_of(compact(index)) for axis, index in indices.items()}
    for axis, places in lists.items():
        if places is None or places.size != places.shape[axis]:
            return None
        if (taken := _taken(x, axis, places.ravel())) is None:
            return None
        x = taken
    return x


def _taken(x: Tensor, axis: int, places: Array) -> Tensor | None:
    size, count = views.static(x.shape)[axis], len(places)
    if count % size == 0 and np.array_equal(places, np.arange(size).repeat(count // size)):
        return layout.repeat_each(x, axis, count // size)
    if len(steps := set(np.diff(places).tolist())) == 1 and (step := steps.pop()) > 1:
        return layout.every_nth(x, axis, int(places[0]), count, step)
    runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
    if len(runs) > MAX_RUNS:
        return None
    return concat([x.slice(axis, int(run[0]), len(run)) for run in runs], axis)


def _rows_of(table: Tensor, rows: Tensor) -> Tensor:
    elements, numbers = array_of(table), array_of(rows)
    shape = views.static((*rows.shape, table.shape[2]))
    if elements is not None and numbers is not None and views.can_fold(table, math.prod(shape)):
        return views.constant(table, np.take_along_axis(elements, numbers[..., None], 1))
    if table.dtype == BOOL:
        return _rows_of(table.cast(INT8), rows).cast(BOOL)
    source = views.emitter_of(table).tosa(
        "gather", table.dtype, shape, views.value(table), views.value(rows)
    )
    return views.result(table, source, table.dtype, shape, joint_bounds(table))


def scatter(x: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: str) -> Tensor:
    if x.dtype == BOOL:
        return scatter(
            x.cast(INT8), indices, updates.cast(INT8), _ON_BYTES.get(combine, combine)
        ).cast(BOOL)
    dims, extents = views.static(x.shape), views.static(updates.shape)
    # An axis that is written from end to end needs no index.
    whole = {
        axis: along
        for axis, index in enumerate(indices)
        if (along := _counted_axis(index, dims[axis])) is not None
    }
    if len(set(whole.values())) < len(whole):
        whole = {}
    indexed = {axis: index for axis, index in enumerate(indices) if axis not in whole}
    rows = _row_numbers(indexed, dims) if indexed else x.builder.constant(0, INT64)
    rows = compact(rows.broadcast(extents))
    batch = [axis for axis, along in whole.items() if rows.shape[along] != 1]
    channels = [axis for axis in whole if axis not in batch]
    listed = [along for along in range(updates.rank) if along not in whole.values()]
    n, w, c = _size(dims, batch), _size(extents, listed), _size(dims, channels)
    order = [*map(whole.__getitem__, batch), *listed, *map(whole.__getitem__, channels)]
    spread = [
        1 if along in order[len(batch) + len(listed) :] else extents[along] for along in order
    ]
    rows = rows.transpose(order).broadcast(spread).reshape([n, w])
    updates = updates.transpose(order).reshape([n, w, c])
    order = [*batch, *indexed, *channels]
    table = x.transpose(order).reshape([n, _size(dims, indexed), c])
    table = _scatter_rows(table, rows, updates, combine)
    return table.reshape(dims[axis] for axis in order).transpose(inverse(order))


def _counted_axis(index: Tensor, size: int) -> int | None:
    """The axis along which the index is 0, 1, ... up to `size`, if that is all it is."""
    array = array_of(compact(index))
    if array is None or size == 1 or array.size != size or size not in array.shape:
        return None
    return array.shape.index(size) if np.array_equal(array.ravel(), np.arange(size)) else None


def _scatter_rows(table: Tensor, rows: Tensor, updates: Tensor, combine: str) -> Tensor:
    """SCATTER is undefined if a row repeats so all its updates but the last go to spare rows."""
    (n, k, c), w, known = views.static(table.shape), views.static(rows.shape)[1], array_of(rows)
    may_repeat = w > 1 and (known is None or 0 in np.diff(np.sort(known)))
    targets = rows
    if may_repeat:
        if n * w * w * (1 if combine == "none" else c) > MAX_COMPARISONS:
            raise Unsupported(
                f"TOSA's SCATTER takes no repeated index, and {w} are too many to check"
            )
        is_same = rows.unsqueeze([2]).eq(rows.unsqueeze([1]))
        is_superseded = (is_same & (is_same.positions(1) < is_same.positions(2))).max(2)
        targets = is_superseded.where(rows.positions(1) + k, rows)
        if combine != "none":
            is_choice = combine in ("min", "max")
            nothing = updates.unsqueeze([2]) if is_choice else neutral(combine, table.dtype)
            terms = is_same.unsqueeze([3]).where(updates.unsqueeze([1]), nothing)
            updates = terms.reduce(combine, 2)
    if combine != "none":
        updates = _rows_of(table, rows).apply(combine, updates)
    spare = table.pad([0, 0, 0], [0, w if may_repeat else 0, 0])
    shape = views.static(spare.shape)
    operands = map(views.value, (spare, targets, updates))
    source = views.emitter_of(table).tosa("scatter", table.dtype, shape, *operands)
    return views.result(table, source, table.dtype, shape, joint_bounds(table, updates)).slice(
        1, 0, k
    )
