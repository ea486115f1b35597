"""A Loop whose carried values change shape, for a consumer that keeps their first one."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from lowering.common.dtypes import BOOL
from onnx_norm.passes.legalize.control._tensors import padded
from onnx_norm.passes.legalize.control.loops import FOREVER, OldLoop, Turn, at_least_zero, repeat
from onnx_norm.rewriter.expr import Expr, Size, op, typed_results

# By how much the room grows when a trial outgrows it. The failed trials cost a third of a run.
_GROWTH = 4
# In a Loop's `meta`: its first iteration has been taken out of it.
PEELED = "onnx_norm.peeled"


def with_room(loop: OldLoop) -> list[Expr]:
    """Carries each value in a corner of a tensor of the greatest size that it reaches.

    Trials find that size: each stops when it outgrows its room, and the next gets more. So the
    nodes double, and the body runs twice if nothing grows, and otherwise up to 3.3 times. A
    trial's memory is up to four times the need, on each axis that keeps growing.
    """
    room, count, carried = _Room(loop), loop.count, len(loop.initial)
    if not room.places:  # They are scalars that inference could not follow.
        return repeat(count, loop.initial, loop.turn, loop.starts)
    first, zero, true = room.sizes(loop.initial), count.index(0), count.constant(True, BOOL)

    def trial(_: Expr, space: Expr, *earlier: Expr) -> Turn:
        def step(iteration: Expr, sizes: Expr, peak: Expr, done: Expr, *stores: Expr) -> Turn:
            turn = loop.turn(iteration, *room.unpacked(stores, sizes))
            sizes = room.sizes(turn.state)
            goes_on = _fits(sizes, space) & (true if turn.goes_on is None else turn.goes_on)
            fitted = room.packed(room.unpacked(turn.state, space), space)
            return Turn(goes_on, [sizes, peak.maximum(sizes), iteration + 1, *fitted])

        start = [first, first, zero, *room.packed(loop.initial, space)]
        _, peak, done, *_rest = repeat(count, start, step, loop.starts)
        more = (space < peak).where(peak.maximum(space * _GROWTH), space)
        return Turn(~_fits(peak, space), [more, peak, done])

    _, peak, done = repeat(count.index(FOREVER), [first, first, zero], trial, true)

    def step(iteration: Expr, sizes: Expr, *stores: Expr) -> Turn:
        turn = loop.turn(iteration, *room.unpacked(stores, sizes))
        return Turn(None, [room.sizes(turn.state), *room.packed(turn.state, peak)], turn.rows)

    turns = at_least_zero(done) if loop.may_end_early else loop.counted()
    sizes, *found = repeat(turns, [first, *room.packed(loop.initial, peak)], step)
    return [*room.unpacked(found[:carried], sizes), *found[carried:]]


class _Room:
    """The axes whose sizes may change. A vector of sizes has one element for each."""

    def __init__(self, loop: OldLoop) -> None:
        self._shapes = [shape or ir.Shape([]) for shape in loop.shapes]
        self.places = [
            (index, axis)
            for index, shape in enumerate(self._shapes)
            for axis, dim in enumerate(shape)
            if dim == ir.SymbolicDim(None)
        ]
        self._any = loop.count

    def sizes(self, state: Sequence[Expr]) -> Expr:
        return self._any.vector(*(state[index].size(axis) for index, axis in self.places))

    def packed(self, state: Sequence[Expr], space: Expr) -> list[Expr]:
        wanted = [dict[int, Size]() for _ in state]
        for place, (index, axis) in enumerate(self.places):
            wanted[index][axis] = space.at(0, place)
        stores = [*map(padded, state, wanted)]
        return self._known(stores, state)

    def unpacked(self, stores: Sequence[Expr], sizes: Expr) -> list[Expr]:
        state = [*stores]
        for place, (index, axis) in enumerate(self.places):
            state[index] = state[index].slice(axis, 0, sizes.at(0, place))
        return self._known(state, stores)

    def _known(self, new: Sequence[Expr], old: Sequence[Expr]) -> list[Expr]:
        triples = zip(new, old, self._shapes, strict=True)
        return [y if y is x else y.known_as(shape) for y, x, shape in triples]


def _fits(sizes: Expr, space: Expr) -> Expr:
    return op.ReduceMax(sizes - space, keepdims=0) < 1


def with_first_turn_apart(loop: OldLoop) -> list[Expr]:
    """For a value that takes its rank in the first iteration, as a sum that starts at 0 does."""
    b = loop.builder

    def turn(iteration: Expr, condition: Expr, *state: Expr) -> list[Expr]:
        goes_on, following, _ = loop.turn(iteration, *state, is_alike=False)
        return [condition if goes_on is None else goes_on, *following]

    def has_run() -> list[Expr]:
        goes_on, *state = turn(loop.count.index(0), loop.starts, *loop.initial)
        formals = [
            ir.Value(type=x.value.type, shape=x.shape) for x in (loop.count, goes_on, *state)
        ]

        def rest() -> list[ir.Value]:
            iteration, *others = (Expr(b, x) for x in formals)
            return [y.value for y in turn(iteration + 1, *others)]

        inputs = [x.value for x in (loop.count - 1, goes_on, *state)]
        found = b.ops("Loop", inputs, {"body": b.subgraph(formals, rest)}, len(state))
        b.nodes[-1].meta[PEELED] = True
        return [Expr(b, y) for y in typed_results(found, formals[2:])]

    return loop.if_it_runs(has_run, lambda: loop.initial)
