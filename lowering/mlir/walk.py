"""Walking the ops of a block."""

from __future__ import annotations

from collections.abc import Iterator

from lowering.mlir.bindings import Block, Operation

CONTROL = frozenset({"scf.for", "scf.if", "scf.while"})
# Holds the loops of a tiled kernel.
KERNEL = "scf.execute_region"


def operations(block: Block) -> list[Operation]:
    return [view.operation for view in block.operations]


def blocks(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def nested(block: Block) -> Iterator[Operation]:
    """In order, with what branches and loops hold, but not the bodies of kernels."""
    for op in operations(block):
        yield op
        for inner in blocks(op) if op.name in CONTROL else ():
            yield from nested(inner)


def with_bodies(op: Operation) -> list[Operation]:
    inner = (each for block in blocks(op) for each in operations(block))
    return [op, *(each for outer in inner for each in with_bodies(outer))]


def starting(op: Operation, prefix: str) -> list[Operation]:
    """Returns the ops at any depth whose names start so."""
    return [each for each in with_bodies(op) if each.name.startswith(prefix)]
