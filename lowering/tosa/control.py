"""Branches and loops. A loop with a known trip count is unrolled, which needs no extension."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lowering.common.dtypes import BOOL, INT64
from lowering.common.errors import Unsupported
from lowering.common.intervals import INT32_RANGE, Interval
from lowering.core import limits, sizes
from lowering.core.builder import Branch, Builder, LoopBody
from lowering.core.sizes import Dim
from lowering.core.static import UNCOUNTED
from lowering.core.tensor import Tensor, stack
from lowering.mlir.bindings import Block, Operation, Value, mlir
from lowering.mlir.module import Region, erase_dead_ops
from lowering.tosa import views
from lowering.tosa.bounds import may_be_saturated
from lowering.tosa.integers import exact

_CONSTANTS = ("tosa.const", "tosa.const_shape")


def branch(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    emitter = views.emitter_of(condition)
    emitter.agreement.use_extension("controlflow", emitter.place)
    test, regions, results = views.value(condition), [emitter.region(), emitter.region()], []
    for region, build in zip(regions, (then, otherwise), strict=True):
        with emitter.inside(region.block, region.scope):
            results.append([_passed(x) for x in build()])
            emitter.create("tosa.yield", operands=[*map(views.value, results[-1])])
    views.SHAPES.require_alike(*results)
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
    builder: Builder,
    count: Dim,
    initial: Sequence[Tensor],
    body: LoopBody,
    loop_condition: Tensor | None,
) -> list[Tensor]:
    loop_condition = builder.constant(True, BOOL) if loop_condition is None else loop_condition
    if not isinstance(count, int) or count > limits.MAX_UNROLLED_ITERATIONS:
        return _while(0, count, initial, body, loop_condition)
    results = views.emitter_of(loop_condition).attempt(
        lambda: _unrolled(count, initial, body, loop_condition)
    )
    if results is not None:
        return results
    try:
        return _while(0, count, initial, body, loop_condition)
    except Unsupported as error:
        limit = f"the model's limit of {limits.MAX_UNROLLED_STEPS:,} steps"
        raise type(error)(f"unrolled, it is over {limit}; as a loop, {error}") from error


def _unrolled(
    count: int, initial: Sequence[Tensor], body: LoopBody, loop_condition: Tensor
) -> list[Tensor] | None:
    """None if the budget would not last. Each iteration is taken to cost what the last did."""
    budget = views.emitter_of(loop_condition).budget
    carried, rows, cost = list(initial), list[Sequence[Tensor]](), 1
    for iteration in range(count):
        if (is_on := views.array_of(loop_condition)) is None:
            return _while(iteration, count, carried, body, loop_condition)
        if not is_on:
            break
        if (before := budget.steps) < cost * (count - iteration):
            return None
        with budget.unrolling():
            outcome = body(iteration, carried)
        carried, cost = list(outcome.carried), before - budget.steps
        rows.append(outcome.scan_outputs)
        loop_condition = (
            loop_condition if outcome.loop_condition is None else outcome.loop_condition
        )
    if rows:
        return carried + [stack(each, 0) for each in zip(*rows, strict=True)]
    return carried + [_no_rows(x) for x in body(0, carried).scan_outputs]


def _is_true(condition: Tensor) -> bool:
    return bool(views.array_of(condition))


def _with_row(step: Region, count: int, iteration: Dim, row: Tensor) -> Tensor:
    """What a loop collects is one more tensor that it carries, with a row for each iteration."""
    emitter, shape = views.emitter_of(row), views.static((count, *row.shape))
    argument = step.block.add_argument(emitter.tensor_type(row.dtype, shape), emitter.location)
    places = [row.builder.constant(iteration, INT64), *map(row.positions, range(row.rank))]
    return views.result(row, argument, row.dtype, shape).scatter(places, row)


def _no_rows(x: Tensor) -> Tensor:
    return views.constant(x, np.empty((0, *views.static(x.shape)), x.dtype.numpy()))


def _while(
    first: int, count: Dim, initial: Sequence[Tensor], body: LoopBody, loop_condition: Tensor
) -> list[Tensor]:
    """From iteration `first` on. The body is built once, or else nesting would double the work."""
    emitter, builder = views.emitter_of(loop_condition), loop_condition.builder
    emitter.agreement.use_extension("controlflow", emitter.place)
    state = [*map(_passed, (builder.constant(first, INT64), loop_condition, *initial))]
    last_iteration = min(sizes.bounds(count)[1], INT32_RANGE.high) - 1

    def unpack(values: Sequence[Value]) -> list[Tensor]:
        pairs = zip(state, values, strict=False)
        return [views.result(x, value, x.dtype, views.static(x.shape)) for x, value in pairs]

    starts = [*map(views.value, state)]
    step = emitter.region([value.type for value in starts])
    with emitter.inside(step.block, step.scope):
        iteration, again, *carried = unpack(step.block.arguments)
        iteration = views.relabelled(iteration, INT64, Interval(0, max(last_iteration, 0)))
        outcome = body(number := builder.item(iteration), carried)
        again = again if outcome.loop_condition is None else outcome.loop_condition
        following = [*map(_passed, (iteration + 1, again, *outcome.carried))]
        views.SHAPES.require_alike(state, following)
        is_counted = not first and count == last_iteration + 1 and _is_true(loop_condition)
        may_stop = outcome.loop_condition is not None and not _is_true(outcome.loop_condition)
        if outcome.scan_outputs and (may_stop or not is_counted):
            raise Unsupported(UNCOUNTED)
        stacks = [
            _passed(_with_row(step, last_iteration + 1, number, x)) for x in outcome.scan_outputs
        ]
        emitter.create("tosa.yield", operands=[*map(views.value, following + stacks)])
    blanks = [x.lift(0).broadcast(x.shape) for x in stacks]
    state += blanks
    starts += map(views.value, blanks)
    types = [value.type for value in starts]
    test = emitter.region(types)
    with emitter.inside(test.block, test.scope):
        iteration, again, *_ = unpack(test.block.arguments)
        is_left = iteration.within(0, last_iteration + 1) < builder.constant(count, INT64)
        emitter.create("tosa.yield", operands=[views.value(again & is_left)])
    regions = [test, step]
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
    return exact(x) if known and may_be_saturated(known) else x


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
