"""Copies between spaces, as `memref.dma_start` and `memref.dma_wait`."""

from __future__ import annotations

import math

from lowering.common.errors import Failure, NotLowered
from lowering.memory import memrefs
from lowering.memory.memrefs import accessed, allocate, create, index, root_of, space_of
from lowering.mlir import walk
from lowering.mlir.bindings import Block, Operation, Value, mlir


def use_dma(block: Block) -> None:
    """Neighbouring transfers that go the same way are all started before the first is awaited."""
    for copy in [op for op in walk.operations(block) if _direction(op)]:
        with copy.location:
            _make_contiguous(copy)
    flying: list[tuple[list[Value], Operation]] = []
    for op in (ops := walk.operations(block)):
        for inner in walk.blocks(op) if op.name.startswith("scf.") else ():
            use_dma(inner)
        is_last = op is ops[-1]
        if flying and (
            is_last or (accessed(op) and not all(_may_overlap(op, c) for _, c in flying))
        ):
            for wait, copy in flying:
                with copy.location:
                    create("memref.dma_wait", op, wait)
                copy.erase()
            flying = []
        if _direction(op):
            with op.location:
                flying.append((_start(op), op))


def _direction(op: Operation) -> tuple[int, ...] | None:
    """The two spaces, if the op is a transfer."""
    spaces = tuple(map(space_of, op.operands)) if op.name == "memref.copy" else ()
    return spaces if len(set(spaces)) == 2 else None


def _may_overlap(op: Operation, copy: Operation) -> bool:
    is_apart = {*map(root_of, accessed(op))}.isdisjoint(map(root_of, copy.operands))
    return _direction(op) == _direction(copy) and is_apart


def _make_contiguous(copy: Operation) -> None:
    """A transfer moves one run of elements. A strided end is packed within its own space."""
    source, target = copy.operands
    if not (source.type.has_static_shape and target.type.has_static_shape):
        reason = 'a DMA transfer needs static sizes. Pin them with --dim, or set transfer = "copy"'
        raise NotLowered([Failure(None, memrefs.place_of(copy), reason)])
    if not memrefs.is_contiguous(source.type):
        copy.operands[0] = allocate(source, space_of(source), copy)
        create("memref.copy", copy, [source, copy.operands[0]])
    if not memrefs.is_contiguous(target.type):
        packed = allocate(target, space_of(target), copy)
        create("memref.copy", copy, [copy.operands[0], packed])
        copy.operands[0] = packed


def _start(copy: Operation) -> list[Value]:
    """Returns the operands of its wait."""
    source, target = copy.operands
    zero, count = index(0, copy), index(math.prod(source.type.shape), copy)
    tag = memrefs.allocate_as(mlir.MemRefType.get([1], mlir.IntegerType.get_signless(32)), (), copy)
    origin = [zero] * source.type.rank
    create("memref.dma_start", copy, [source, *origin, target, *origin, count, tag, zero])
    return [tag, zero, count]


def as_copies(block: Block, at: str) -> None:
    """MLIR does not lower DMA. Make each transfer a copy, at its "start" or at its "wait"."""
    ends: dict[Value, list[Value]] = {}
    for op in [op for op in walk.nested(block) if op.name.startswith("memref.dma_")]:
        *buffers, tag = filter(memrefs.is_buffer, op.operands)
        ends[tag] = buffers or ends[tag]
        if op.name.endswith(at):
            memrefs.create("memref.copy", op, ends[tag])
        op.erase()
