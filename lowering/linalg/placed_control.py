"""Branches and loops whose buffers are to be placed.

A buffer has one place, so a tensor whose shape depends on the path is passed on in a corner of one
that has room for every path, and its sizes are passed beside it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lowering.common.dtypes import INT64
from lowering.common.errors import UNBOUNDED, Unbounded, Unsupported
from lowering.core import sizes
from lowering.core.builder import Iteration, LoopBody
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.linalg.bounded import greatest, is_bounded, require_bounded
from lowering.linalg.control import Control, Slot
from lowering.mlir.bindings import Value
from lowering.mlir.module import Region


class _Room(NamedTuple):
    """For an axis that a loop changes. One iteration adds at most `growth`, if that is known."""

    size: int
    growth: int | None = None


class _Outgrown(Exception):
    """The body must be built again, with more room."""


class PlacedControl(Control):
    def _joined(
        self,
        condition: Dim,
        regions: Sequence[Region],
        results: Sequence[Sequence[Tensor]],
        slots: Sequence[Slot],
    ) -> list[Tensor]:
        """Both branches write a tensor of dynamic shape to one that is made before them."""
        rooms = [_room_for(*pair) for pair in zip(*results, strict=True)]
        homes = {
            n: Tensor(self._builder, slot.dtype, room, self._emitter.empty(slot.dtype, room))
            for n, (slot, room) in enumerate(zip(slots, rooms, strict=True))
            if not all(isinstance(dim, int) for dim in slot.dims)
        }
        places = [(n, axis) for n in homes for axis, dim in enumerate(slots[n].dims) if dim is None]
        packed = []
        for region, tensors in zip(regions, results, strict=True):
            with self._emitter.inside(region.block, region.scope):
                own = [self._put(x, homes[n]) if n in homes else x for n, x in enumerate(tensors)]
                packed.append(own + self._sizes_at(tensors, places))
        joined = super()._joined(
            condition, regions, packed, [Slot(x.dtype, x.shape) for x in packed[0]]
        )
        return self._cut(joined, places)

    def loop(
        self, count: Dim, initial: Sequence[Tensor], body: LoopBody, loop_condition: Tensor | None
    ) -> list[Tensor]:
        rooms: dict[tuple[int, int], _Room] = {}

        def step(iteration: Dim, packed: Sequence[Tensor]) -> Iteration:
            if is_bounded([count]):
                iteration = self._within(self._emitter.index(iteration), greatest(count - 1))
            before = self._cut(packed, [*rooms])
            outcome = body(iteration, before)
            if grown := _more_room(rooms, initial, before, outcome.carried, count):
                rooms.update(grown)
                raise _Outgrown
            changed = {n for n, _ in rooms}
            after = [
                self._put(x, packed[n]) if n in changed else x
                for n, x in enumerate(outcome.carried)
            ]
            return outcome._replace(carried=after + self._sizes_at(outcome.carried, [*rooms]))

        while True:
            first = [self._in_room(x, n, rooms) for n, x in enumerate(initial)]
            first += self._sizes_at(initial, [*rooms])
            try:
                results = super().loop(count, first, step, loop_condition)
            except _Outgrown:
                self._count_rebuild()
            else:
                return self._cut(results[: len(first)], [*rooms]) + results[len(first) :]

    def _stack(self, x: Tensor, count: Dim, *, is_counted: bool) -> Slot:
        """Has room for every iteration, even if the loop may end early."""
        return super()._stack(x, count, is_counted=True)

    def _require_stacks(self, stacks: Sequence[Slot]) -> None:
        for slot in stacks:
            if None in slot.dims:
                raise Unsupported("it stacks a result whose shape is decided inside the loop")
            require_bounded([dim or 0 for dim in slot.dims])

    def _filled_rows(self, stack: Tensor, iterations: Value) -> Tensor:
        done = self._within(iterations, greatest(stack.shape[0]))
        return stack.slice(0, 0, done)

    def _written_to(
        self, homes: Sequence[Value], tensors: Sequence[Tensor], slots: Sequence[Slot]
    ) -> list[Tensor]:
        """Placement gives what a loop carries its home."""
        return list(tensors)

    def _within(self, index: Value, high: int) -> Dim:
        """The index is known to be so. The ops that clamp it tell placement."""
        return sizes.clamp(self._emitter.symbol(index, sizes.INT64_MIN), 0, high)

    def _in_room(self, x: Tensor, number: int, rooms: dict[tuple[int, int], _Room]) -> Tensor:
        own = {axis: room.size for (n, axis), room in rooms.items() if n == number}
        if not own:
            return x
        require_bounded(shape := tuple(own.get(axis, dim) for axis, dim in enumerate(x.shape)))
        home = Tensor(self._builder, x.dtype, shape, self._emitter.empty(x.dtype, shape))
        return self._put(x, home)

    def _put(self, x: Tensor, home: Tensor) -> Tensor:
        """Returns `home` with `x` in its first corner."""
        if 0 in (*x.shape, *home.shape):
            return home
        whole = self._values.value(home)
        if x.shape == home.shape:
            value = self._values.written(x, whole)
        else:
            for size, room in zip(x.shape, home.shape, strict=True):
                self._builder.require(sizes.less(size, room + 1), "a size is over its bound")
            value = self._emitter.insert(self._values.value(x), whole, [0] * x.rank, x.shape)
        return Tensor(self._builder, x.dtype, home.shape, value)

    def _sizes_at(
        self, tensors: Sequence[Tensor], places: Sequence[tuple[int, int]]
    ) -> list[Tensor]:
        return [self._builder.constant(tensors[n].shape[axis], INT64) for n, axis in places]

    def _cut(self, packed: Sequence[Tensor], places: Sequence[tuple[int, int]]) -> list[Tensor]:
        """Returns the real tensors. `packed` ends with the size of each of the `places`."""
        count = len(packed) - len(places)
        tensors = list(packed[:count])
        for (n, axis), size in zip(places, packed[count:], strict=True):
            real = sizes.clamp(size.item(), 0, tensors[n].shape[axis])
            tensors[n] = tensors[n].slice(axis, 0, real)
        return tensors


def _room_for(a: Tensor, b: Tensor) -> Shape:
    pairs = zip(a.shape, b.shape, strict=True)
    shape = tuple(p if p == q else max(greatest(p), greatest(q)) for p, q in pairs)
    require_bounded(shape)
    return shape


def _more_room(
    rooms: dict[tuple[int, int], _Room],
    initial: Sequence[Tensor],
    before: Sequence[Tensor],
    after: Sequence[Tensor],
    count: Dim,
) -> dict[tuple[int, int], _Room]:
    """Returns the axes that an iteration shows to need more room than they have."""
    needed = {}
    for n, (first, x, y) in enumerate(zip(initial, before, after, strict=True)):
        Slot(x.dtype, x.shape).admitting(y)  # Only to require one rank and type.
        for axis, (start, old, new) in enumerate(zip(first.shape, x.shape, y.shape, strict=True)):
            room, growth = rooms.get((n, axis)), greatest(new - old)
            if new == old or (room and greatest(new) <= room.size):
                continue
            if room is None:
                needed[n, axis] = _Room(max(greatest(start), greatest(new)))
            elif room.growth is None:
                size = greatest(start) + greatest(count) * growth
                needed[n, axis] = _Room(max(size, room.size), growth)
            elif growth > room.growth:
                raise Unbounded(UNBOUNDED)
    return needed
