"""Freeing the buffers that never leave their block, each after its last use.

Upstream's passes take quadratic time in the buffers that they free, so they get only the others.
"""

from __future__ import annotations

import functools

from lowering.memory import memrefs
from lowering.mlir import walk
from lowering.mlir.bindings import Block, Operation, Value, mlir

# Upstream leaves such an allocation alone.
_MANUAL = "bufferization.manual_deallocation"
_TERMINATORS = frozenset({"func.return", "scf.condition", "scf.yield"})


def mark(body: Block) -> None:
    """Needs a current context."""
    for op in walk.nested(body):
        if op.name == "memref.alloc" and not any(map(_passes_on, _users(op.result))):
            op.attributes[_MANUAL] = mlir.UnitAttr.get()


def free(block: Block) -> None:
    """Frees what `mark` marked. Needs a current context."""
    ops = walk.operations(block)
    steps = {op: step for step, op in enumerate(ops)}

    @functools.cache
    def step_of(op: Operation) -> int:
        return steps[op] if op in steps else step_of(op.parent.operation)

    for op in ops:
        for inner in walk.blocks(op) if op.name in walk.CONTROL else ():
            free(inner)
        if op.name == "memref.alloc" and _MANUAL in op.attributes:
            with op.location:
                last = max(map(step_of, [op, *_users(op.result)]))
                memrefs.create("memref.dealloc", ops[last + 1], [op.result])


def _users(buffer: Value) -> list[Operation]:
    """Of the buffer, and of every view of it."""
    users = [use.owner.operation for use in buffer.uses]
    for user in users:  # It grows on the way.
        if user.name in memrefs.VIEWS:
            users += (use.owner.operation for use in user.result.uses)
    return users


def _passes_on(op: Operation) -> bool:
    gives_buffer = op.name not in memrefs.VIEWS and any(map(memrefs.is_buffer, op.results))
    return gives_buffer or op.name in _TERMINATORS
