"""Branches and loops. Their regions read what is outside them as it is."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.dtypes import INT64
from lowering.common.errors import ShapesDiffer, Unsupported
from lowering.core import sizes
from lowering.core.builder import Branch, Builder, LoopBody
from lowering.core.sizes import Dim
from lowering.core.static import UNCOUNTED
from lowering.core.tensor import Tensor
from lowering.mlir.bindings import Operation, Value
from lowering.mlir.module import Region
from lowering.stablehlo import indexing
from lowering.stablehlo.dimensions import is_static
from lowering.stablehlo.emitter import emitter_of

_VARIES = "a shape depends on the path taken, and StableHLO's must follow from the inputs' shapes"


def branch(builder: Builder, condition: Dim, then: Branch, otherwise: Branch) -> list[Tensor]:
    emitter, is_false = emitter_of(builder.constant(0, INT64)), sizes.equal(condition, 0)
    test = emitter.value(emitter.mask(builder, condition))
    regions, results = [emitter.region(), emitter.region()], list[Sequence[Tensor]]()
    skips = is_false, 1 - is_false
    for region, build, skip in zip(regions, (then, otherwise), skips, strict=True):
        with emitter.inside(region.block, region.scope), emitter.dimensions.unless(skip):
            results.append(build())
    with emitter.inside(regions[0].block, regions[0].scope):
        emitter.end(results[0])
    with emitter.inside(regions[1].block, regions[1].scope):
        emitter.end(_shaped_like(results[0], results[1]))
    types = [emitter.tensor_type(x.dtype, x.shape) for x in results[0]]
    return _finished(emitter.create("stablehlo.if", types, [test], regions=2), regions, results[0])


def loop(count: Dim, initial: Sequence[Tensor], body: LoopBody, goes_on: Tensor) -> list[Tensor]:
    """It carries the iteration's number, the condition, `initial`, and each scan output whole."""
    emitter, builder = emitter_of(goes_on), goes_on.builder
    state = [builder.constant(0, INT64), goes_on, *initial]
    step = emitter.region([emitter.tensor_type(x.dtype, x.shape) for x in state])
    with emitter.inside(step.block, step.scope), emitter.dimensions.unless(sizes.less(count, 1)):
        iteration, again, *carried = _like(state, step.block.arguments)
        outcome = body(builder.item(iteration), carried)
        carried = _shaped_like(initial, outcome.carried)
        conditions = [x for x in (goes_on, outcome.loop_condition) if x is not None]
        is_counted = emitter.dimensions.follows(count) and all(map(_is_true, conditions))
        if outcome.scan_outputs and not is_counted:
            raise Unsupported(UNCOUNTED)
        stacks = [_with_row(step, count, iteration, row) for row in outcome.scan_outputs]
        again = again if outcome.loop_condition is None else outcome.loop_condition
        emitter.end([iteration + 1, again, *carried, *stacks])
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


def _shaped_like(wanted: Sequence[Tensor], given: Sequence[Tensor]) -> list[Tensor]:
    """Every path must give the same shapes. Sizes of different inputs are checked to agree."""
    for a, b in zip(wanted, given, strict=True):
        if (a.dtype, a.rank) != (b.dtype, b.rank) or not all(map(_may_agree, a.shape, b.shape)):
            raise ShapesDiffer(_VARIES)
        for pair in zip(a.shape, b.shape, strict=True):
            a.builder.require(sizes.equal(*emitter_of(a).dimensions.checked(pair)), _VARIES)
    return [b.broadcast(a.shape) for a, b in zip(wanted, given, strict=True)]


def _may_agree(a: Dim, b: Dim) -> bool:
    """One that is a sum or a multiple, as of a tensor that grows, is not meant to."""
    are_plain = all(isinstance(dim, int) or sizes.as_atom(dim) for dim in (a, b))
    return a == b or (are_plain and sizes.equal(a, b) != 0)


def _is_true(condition: Tensor) -> bool:
    return condition.constant is not None and bool(condition.constant)


def _with_row(step: Region, count: Dim, iteration: Tensor, row: Tensor) -> Tensor:
    emitter, shape = emitter_of(row), (count, *row.shape)
    argument = step.block.add_argument(emitter.tensor_type(row.dtype, shape), emitter.location)
    rows = Tensor(row.builder, row.dtype, shape, argument)
    if 0 in shape:
        return rows
    if not is_static(shape):  # IREE's `dynamic_update_slice` takes no dynamic update.
        return Tensor(row.builder, row.dtype, shape, indexing.with_row(rows, iteration, row))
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
