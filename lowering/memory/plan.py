"""Giving each buffer its place, and the plan that results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from lowering.common.errors import LoweringError
from lowering.core.sizes import INT64_MAX
from lowering.memory import in_place, memrefs, pins, planner, results, varying
from lowering.memory.checker import check
from lowering.memory.description import Memory, Space
from lowering.memory.dma import use_dma
from lowering.memory.extents import Extents
from lowering.memory.lifetimes import lifetimes
from lowering.memory.planner import Buffer
from lowering.mlir import copies, walk
from lowering.mlir.bindings import Block, Module, Operation, Value, mlir, run_passes
from lowering.mlir.module import (
    ALIGNMENT_ATTRIBUTE,
    NAME_ATTRIBUTE,
    VALUES_ATTRIBUTE,
    main_function,
)


@dataclass(frozen=True)
class Arena:
    space: Space
    buffers: Sequence[Buffer]
    offsets: Sequence[int]

    @property
    def peak(self) -> int:
        return planner.peak(self.buffers, self.offsets)

    @property
    def lower_bound(self) -> int:
        return max(planner.live_bytes(self.buffers))

    @property
    def capacity(self) -> int:
        """An offset is an index, even in a space with no limit."""
        return INT64_MAX if self.space.capacity is None else self.space.capacity

    @property
    def fits(self) -> bool:
        return self.peak <= self.capacity

    def worst_step(self) -> int:
        """The fullest of those at which a buffer reaches the peak."""
        live, height = planner.live_bytes(self.buffers), self.peak
        highest = (
            b for b, at in zip(self.buffers, self.offsets, strict=True) if at + b.size == height
        )
        return max(
            (step for b in highest for step in range(b.first, b.last + 1)), key=live.__getitem__
        )


@dataclass(frozen=True)
class Plan:
    """`steps` has the node of each step. `pinned` are the pinned values that have a buffer."""

    arenas: Sequence[Arena]
    steps: Sequence[str]
    pinned: Mapping[str, int]


class DoesNotFit(LoweringError):
    def __init__(self, plan: Plan) -> None:
        super().__init__("a space is too small")
        self.plan = plan


def place(module: Module, memory: Memory, places: Mapping[str, int]) -> Plan:
    """Change a bufferized module in place. `places` has the space of each pinned location."""
    function = main_function(module)
    block = function.regions[0].blocks[0]
    with module.context, function.location:
        pinned = pins.pin_values(block, memory.values)
        if varies := _has_dynamic_sizes(block):
            run_passes(module, ["lower-affine"])
            varying.take_sizes(function)
        results.pass_as_arguments(function)
        pins.pin_operators(block, places)
        if memory.in_place:
            in_place.allow(function, memory.in_place)
        if memory.uses_dma:
            use_dma(block)
        # Only what nothing reads goes, and constants gather. No access moves. Later, this would
        # also fold a view of bytes that fills its arena into the arena.
        run_passes(module, ["canonicalize", "symbol-dce"])
        extents = Extents()
        if varies:
            varying.guard(block, extents)
        spans, steps = lifetimes(block)
        made = [op for op in walk.nested(block) if op.name == "memref.alloc"]
        # A value that only its own pinned node reads is never stored, and so has no buffer left.
        kept = {name.value for op in made for name in op.attributes.get(VALUES_ATTRIBUTE) or ()}
        pinned = {name: space for name, space in pinned.items() if name in kept}
        arenas = []
        for number, space in enumerate(memory.spaces):
            own = [op for op in made if memrefs.space_of(op.result) == number]
            buffers = [_buffer(op, extents, space, *spans.get(op.result, (0, 0))) for op in own]
            arenas.append((Arena(space, buffers, planner.offsets_for(buffers)), own))
        plan = Plan([arena for arena, _ in arenas], steps, pinned)
        if not all(arena.fits for arena in plan.arenas):
            raise DoesNotFit(plan)
        indices = _indices(block, {offset for arena in plan.arenas for offset in arena.offsets})
        for number, (arena, own) in enumerate(arenas):
            whole = _arena_argument(function, arena, number)
            for op, offset in zip(own, arena.offsets, strict=True):
                _view(op, whole, indices[offset])
        if len(memory.spaces) == 1:  # With more, copies are for the user's back end to lower.
            copies.as_linalg(walk.nested(block), keep_plain=True)
        module.operation.verify()
    check(module, memory, places, pinned)
    return plan


def _has_dynamic_sizes(block: Block) -> bool:
    values = [*block.arguments, *(value for op in walk.nested(block) for value in op.results)]
    return any(memrefs.is_buffer(value) and not value.type.has_static_shape for value in values)


def _buffer(op: Operation, extents: Extents, space: Space, first: int, last: int) -> Buffer:
    kind, values = op.result.type, op.attributes.get(VALUES_ATTRIBUTE)
    name = values[0].value if values else memrefs.place_of(op)
    alignment = max(space.alignment, memrefs.element_bytes(kind))
    size = math.prod(extents.greatest(op.result)) * memrefs.element_bytes(kind)
    return Buffer(name, size, alignment, first, last)


def _arena_argument(function: Operation, arena: Arena, number: int) -> Value:
    byte = mlir.IntegerType.get_signless(8)
    kind = mlir.MemRefType.get([arena.peak], byte, None, memrefs.space_attribute(number))
    alignment = max([arena.space.alignment, *(b.alignment for b in arena.buffers)])
    port = {
        NAME_ATTRIBUTE: mlir.StringAttr.get(arena.space.name),
        ALIGNMENT_ATTRIBUTE: mlir.Attribute.parse(f"{alignment} : i64"),
    }
    return memrefs.add_arguments(function, [kind], [mlir.DictAttr.get(port)], "arena")[0]


def _indices(block: Block, numbers: Collection[int]) -> dict[int, Value]:
    """One constant for each number, at the top of the function."""
    ops = walk.operations(block)
    leading = itertools.takewhile(lambda op: op.name == "arith.constant", ops)
    indices = (op for op in leading if isinstance(op.result.type, mlir.IndexType))
    found = {op.attributes["value"].value: op.result for op in indices}
    return found | {n: memrefs.index(n, ops[0]) for n in sorted(numbers) if n not in found}


def _view(allocation: Operation, arena: Value, offset: Value) -> None:
    values = allocation.attributes.get(VALUES_ATTRIBUTE)
    with allocation.location:
        operands = [arena, offset, *allocation.operands]
        attributes = {VALUES_ATTRIBUTE: values} if values else {}
        view = memrefs.create(
            "memref.view", allocation, operands, allocation.result.type, **attributes
        )
    allocation.result.replace_all_uses_with(view)
    allocation.erase()
