"""Branches and loops. A loop is unrolled where its turns are known, which needs no extension."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lowering import sizes
from lowering.bindings import Block, Operation, Value, mlir
from lowering.builder import Branch, Builder, Iteration, LoopBody
from lowering.dtypes import BOOL, INT64
from lowering.errors import Unsupported
from lowering.module import Region, erase_dead_ops
from lowering.sizes import Dim
from lowering.tensor import Tensor, stack
from lowering.tosa import views
from lowering.tosa.bounds import WORD, Bounds
from lowering.tosa.integers import exact

MAX_UNROLLED_TURNS = 1024
_UNCOUNTED = "it stacks a result of each turn, and their number depends on data"
_CONSTANTS = ("tosa.const", "tosa.const_shape")


def branch(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    emitter = views.emitter_of(condition)
    emitter.terms.use_extension("controlflow", emitter.place)
    test, regions, results = views.value(condition), [emitter.region(), emitter.region()], []
    for region, build in zip(regions, (then, otherwise), strict=True):
        with emitter.inside(region.block, region.visible):
            results.append([_passed(x) for x in build()])
            emitter.create("tosa.yield", operands=[*map(views.value, results[-1])])
    _require_alike(*results)
    captured = _isolate(regions)
    types = [emitter.tensor_type(x.dtype, x.shape) for x in results[0]]
    op = emitter.create("tosa.cond_if", types, [test, *captured], regions=2)
    for index, region in enumerate(regions):
        region.move_to(op, index)
    return [
        views.result(a, source, a.dtype, views.static(a.shape), views.joint_bounds(a, b))
        for source, a, b in zip(op.results, *results, strict=True)
    ]


def loop(
    builder: Builder, count: Dim, initial: Sequence[Tensor], body: LoopBody, go_on: Tensor | None
) -> list[Tensor]:
    carried, rows, turn = list(initial), list[Sequence[Tensor]](), 0
    go_on = builder.constant(True, BOOL) if go_on is None else go_on
    while isinstance(count, int) and count <= MAX_UNROLLED_TURNS:
        if turn < count and (is_on := views.array_of(go_on)) is None:
            break
        if turn == count or not is_on:
            if rows:
                return carried + [stack(each, 0) for each in zip(*rows, strict=True)]
            return carried + [_no_rows(x) for x in body(0, carried).collected]
        iteration = body(turn, carried)
        carried, turn = list(iteration.carried), turn + 1
        rows.append(iteration.collected)
        go_on = go_on if iteration.go_on is None else iteration.go_on
    first = builder.constant(turn, INT64)
    trial = body(turn, carried)  # Only to see what it gives. Nothing reads its ops.
    if not trial.collected:
        return _while(first, count, carried, body, go_on)
    if turn or not isinstance(count, int) or count > WORD.high or not _is_true(go_on):
        raise Unsupported(_UNCOUNTED)
    stacks = [x.lift(0).broadcast([count, *x.shape]) for x in trial.collected]
    return _while(first, count, [*carried, *stacks], _stacking(body, len(carried)), go_on)


def _is_true(condition: Tensor) -> bool:
    return bool(views.array_of(condition))


def _stacking(body: LoopBody, own: int) -> LoopBody:
    """The body with what it collects written into tensors that it carries after its own."""

    def step(turn: Dim, state: Sequence[Tensor]) -> Iteration:
        iteration = body(turn, state[:own])
        if iteration.go_on is not None and not _is_true(iteration.go_on):
            raise Unsupported(_UNCOUNTED)
        stacks = [
            whole.scatter(
                [whole.builder.constant(turn, INT64), *map(x.positions, range(x.rank))], x
            )
            for whole, x in zip(state[own:], iteration.collected, strict=True)
        ]
        return Iteration([*iteration.carried, *stacks])

    return step


def _no_rows(x: Tensor) -> Tensor:
    return views.constant(x, np.empty((0, *views.static(x.shape)), x.dtype.numpy()))


def _while(
    first: Tensor, count: Dim, initial: Sequence[Tensor], body: LoopBody, go_on: Tensor
) -> list[Tensor]:
    emitter, builder = views.emitter_of(first), first.builder
    emitter.terms.use_extension("controlflow", emitter.place)
    state = [*map(_passed, (first, go_on, *initial))]
    types, starts = (
        [emitter.tensor_type(x.dtype, x.shape) for x in state],
        [*map(views.value, state)],
    )
    last_turn = min(sizes.bounds(count)[1], WORD.high) - 1

    def unpack(values: Sequence[Value]) -> list[Tensor]:
        pairs = zip(state, values, strict=False)
        return [views.result(x, value, x.dtype, views.static(x.shape)) for x, value in pairs]

    test, step = regions = [emitter.region(types), emitter.region(types)]
    with emitter.inside(test.block, test.visible):
        turn, again, *_ = unpack(test.block.arguments)
        is_left = turn.within(0, last_turn + 1) < builder.constant(count, INT64)
        emitter.create("tosa.yield", operands=[views.value(again & is_left)])
    with emitter.inside(step.block, step.visible):
        turn, again, *carried = unpack(step.block.arguments)
        turn = views.relabelled(turn, INT64, Bounds(0, max(last_turn, 0)))
        iteration = body(builder.item(turn), carried)
        again = again if iteration.go_on is None else iteration.go_on
        following = [*map(_passed, (turn + 1, again, *iteration.carried))]
        _require_alike(state, following)
        emitter.create("tosa.yield", operands=[*map(views.value, following)])
    captured = _isolate(regions)
    # A loop's regions see only what it carries, so it carries these unchanged.
    end = [*step.block.operations][-1].operation
    with emitter.before(end):
        emitter.create(
            "tosa.yield", operands=[*end.operands, *[*step.block.arguments][len(state) :]]
        )
    end.erase()
    types += [value.type for value in captured]
    op = emitter.create("tosa.while_loop", types, starts + captured, regions=2)
    for index, region in enumerate(regions):
        region.move_to(op, index)
    return unpack(op.results)[2:]


def _passed(x: Tensor) -> Tensor:
    if 0 in views.static(x.shape):
        raise Unsupported("TOSA has no empty tensors to pass through a branch or a loop")
    known = views.joint_bounds(x)
    return exact(x) if known and known.may_be_saturated else x


def _require_alike(some: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    if [(x.dtype, x.shape) for x in some] != [(x.dtype, x.shape) for x in others]:
        raise Unsupported("a shape depends on the path taken, and TOSA's shapes are static")


def _isolate(regions: Sequence[Region]) -> list[Value]:
    """Make what the regions read from outside their last arguments, and return those values."""
    reads = []
    for region in regions:
        erase_dead_ops(region.block)
        reads.append([*_outside_reads(region.block)])
    captured = list(dict.fromkeys(v for each in reads for *_, v in each if not _is_constant(v)))
    for region, each in zip(regions, reads, strict=True):
        inside = {v: region.block.add_argument(v.type, region.scaffold.location) for v in captured}
        for op, index, value in each:
            if value not in inside:
                start = mlir.InsertionPoint.at_block_begin(region.block)
                inside[value] = value.owner.operation.clone(start).operation.result
            op.operands[index] = inside[value]
    return captured


def _outside_reads(block: Block) -> Iterator[tuple[Operation, int, Value]]:
    """Regions inside this block are isolated already."""
    own = set(block.arguments)
    for view in block.operations:
        op = view.operation
        yield from ((op, i, value) for i, value in enumerate(op.operands) if value not in own)
        own.update(op.results)


def _is_constant(value: Value) -> bool:
    return not isinstance(value.owner, mlir.Block) and value.owner.operation.name in _CONSTANTS
