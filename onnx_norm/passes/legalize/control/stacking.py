"""A Loop's scan outputs, for a consumer that must know their size before the Loop starts."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from lowering.common.dtypes import FLOAT, INT64
from onnx_norm.analysis.control_shapes import LoopParts
from onnx_norm.passes.legalize.control._tensors import zeros
from onnx_norm.passes.legalize.control.loops import (
    OldLoop,
    Turn,
    at_least_zero,
    with_bounds,
)
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.expr import Expr, Size, op


def with_stated_sizes(loop: LoopParts, b: NodeBuilder) -> list[Expr]:
    """A consumer may not know that a scan output's length is static."""
    found = [Expr(b, y) for y in b.copy(loop.node, loop.node.inputs, {})]
    for index, old in enumerate(loop.node.outputs):
        if index >= len(loop.carried) and (dims := b.facts.dims(old)) and dims[0]:
            found[index] = found[index].reshape(*(size or 0 for size in dims))
    return found


def with_known_count(loop: OldLoop) -> list[Expr]:
    """A Loop that may end early runs twice, the first time only to count. So its nodes double."""
    if not loop.may_end_early:
        return with_bounds(loop)

    def step(iteration: Expr, *state: Expr) -> Turn:
        turn = loop.turn(iteration, *state[:-1])
        return Turn(turn.goes_on, [*turn.state, iteration + 1])

    *_, count = loop.run(loop.count, [*loop.initial, loop.count.index(0)], step, early=True)
    return loop.run(at_least_zero(count), loop.initial, loop.turn, early=False)


def with_carried_rows(loop: OldLoop) -> list[Expr]:
    """Gathers the scan outputs in carried tensors.

    A consumer copies all that is carried in each iteration. So of n rows, an inner Loop gathers
    √n, and an outer one gathers those blocks: each row is copied a few √n times. Memory is three
    times the results'. A trial iteration gives the rows' dynamic sizes, which doubles the nodes.
    """
    b, count, carried = loop.builder, loop.counted(), len(loop.initial)
    types = [y.dtype for y in loop.parts.node.outputs[carried:] if y.dtype]
    shapes = _row_shapes(loop, count)
    side = op.Sqrt(count.cast(FLOAT)).cast(INT64) + 1

    def empty(length: Expr) -> list[Expr]:
        return [zeros(b, t, [length, *sizes]) for t, sizes in zip(types, shapes, strict=True)]

    def block(number: Expr, *outer: Expr) -> Turn:
        first = number * side
        length = (count - first).minimum(side)

        def step(offset: Expr, *inner: Expr) -> Turn:
            turn = loop.turn(first + offset, *inner[:carried])
            rows = [row.unsqueeze(0) for row in turn.rows]
            return Turn(None, [*turn.state, *_shifted_in(inner[carried:], rows, 1)])

        found = loop.run(length, [*outer[:carried], *empty(length)], step, early=False)
        return Turn(
            None, [*found[:carried], *_shifted_in(outer[carried:], found[carried:], length)]
        )

    return loop.run((count + side - 1) // side, [*loop.initial, *empty(count)], block, early=False)


def _row_shapes(loop: OldLoop, count: Expr) -> list[list[Size]]:
    """After no iteration, a dynamic size is 0, as in ONNX Runtime."""
    every = [dims or [] for dims in loop.row_dims]
    places = [(i, axis) for i, dims in enumerate(every) for axis, n in enumerate(dims) if n is None]

    def trial(iteration: Expr, *state: Expr) -> Turn:
        turn = loop.turn(iteration, *state[: len(loop.initial)])
        sizes = [op.Gather(op.Shape(turn.rows[i]), axis) for i, axis in places]
        return Turn(None, [*state[: len(loop.initial)], *sizes])

    start = [*loop.initial, *(count.index(0) for _ in places)]
    sizes = loop.run(count.minimum(1), start, trial, early=False) if places else []
    found = iter(sizes[len(loop.initial) :])
    return [[next(found) if n is None else n for n in dims] for dims in every]


def _shifted_in(stores: Sequence[Expr], rows: Sequence[Expr], count: Size) -> list[Expr]:
    """Returns each store without its first rows, and with as many new ones at its end."""
    return [
        op.Concat(x.slice(0, count, x.size(0)), y, axis=0).known_as(ir.Shape(x.dims or []))
        for x, y in zip(stores, rows, strict=True)
    ]
