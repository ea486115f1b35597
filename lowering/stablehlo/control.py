"""Branches and loops. Their regions read what is outside them as it is."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.dtypes import INT64
from lowering.common.errors import Unsupported
from lowering.core.builder import Branch, LoopBody
from lowering.core.sizes import Dim
from lowering.core.static import UNCOUNTED
from lowering.core.tensor import Tensor
from lowering.mlir.bindings import Operation, Value
from lowering.mlir.module import Region
from lowering.stablehlo.emitter import SHAPES, emitter_of


def branch(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    emitter = emitter_of(condition)
    test, regions, results = emitter.value(condition), [emitter.region(), emitter.region()], []
    for region, build in zip(regions, (then, otherwise), strict=True):
        with emitter.inside(region.block, region.scope):
            results.append(build())
            emitter.end(results[-1])
    SHAPES.require_alike(*results)
    types = [emitter.tensor_type(x.dtype, x.shape) for x in results[0]]
    return _finished(emitter.create("stablehlo.if", types, [test], regions=2), regions, results[0])


def loop(count: Dim, initial: Sequence[Tensor], body: LoopBody, goes_on: Tensor) -> list[Tensor]:
    """It carries the iteration's number, the condition, `initial`, and each scan output whole."""
    emitter, builder = emitter_of(goes_on), goes_on.builder
    state = [builder.constant(0, INT64), goes_on, *initial]
    step = emitter.region([emitter.tensor_type(x.dtype, x.shape) for x in state])
    with emitter.inside(step.block, step.scope):
        iteration, again, *carried = _like(state, step.block.arguments)
        outcome = body(builder.item(iteration), carried)
        SHAPES.require_alike(initial, outcome.carried)
        conditions = [x for x in (goes_on, outcome.loop_condition) if x is not None]
        is_counted = isinstance(count, int) and all(map(_is_true, conditions))
        if outcome.scan_outputs and not is_counted:
            raise Unsupported(UNCOUNTED)
        stacks = [_with_row(step, count, iteration, row) for row in outcome.scan_outputs]
        again = again if outcome.loop_condition is None else outcome.loop_condition
        emitter.end([iteration + 1, again, *outcome.carried, *stacks])
    blanks = [x.builder.constant(0, x.dtype).broadcast(x.shape) for x in stacks]
    state += blanks
    starts = [*map(emitter.value, state)]
    types = [value.type for value in starts]
    test = emitter.region(types)
    with emitter.inside(test.block, test.scope):
        iteration, again, *_ = _like(state, test.block.arguments)
        is_left = iteration < builder.constant(count, INT64)
        emitter.end([is_left if is_counted else again & is_left])
    op = emitter.create("stablehlo.while", types, starts, regions=2)
    return _finished(op, [test, step], state)[2:]


def _is_true(condition: Tensor) -> bool:
    return condition.constant is not None and bool(condition.constant)


def _with_row(step: Region, count: Dim, iteration: Tensor, row: Tensor) -> Tensor:
    emitter, shape = emitter_of(row), (count, *row.shape)
    argument = step.block.add_argument(emitter.tensor_type(row.dtype, shape), emitter.location)
    rows = Tensor(row.builder, row.dtype, shape, argument)
    if 0 in shape:
        return rows
    operands = rows, row.unsqueeze([0]), iteration, *[iteration.lift(0)] * row.rank
    updated = emitter.hlo("dynamic_update_slice", row.dtype, shape, *operands)
    return Tensor(row.builder, row.dtype, shape, updated)


def _finished(op: Operation, regions: Sequence[Region], like: Sequence[Tensor]) -> list[Tensor]:
    for index, region in enumerate(regions):
        region.move_to(op, index)
    return _like(like, op.results)


def _like(tensors: Sequence[Tensor], values: Sequence[Value]) -> list[Tensor]:
    pairs = zip(tensors, values, strict=True)
    return [Tensor(x.builder, x.dtype, x.shape, value) for x, value in pairs]
