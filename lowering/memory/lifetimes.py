"""When each buffer is live: from its first access to its last, through any view of it."""

from __future__ import annotations

from collections.abc import Iterator

from lowering.memory import memrefs
from lowering.memory.memrefs import accessed, root_of
from lowering.mlir import walk
from lowering.mlir.bindings import Block, Operation, Value


def lifetimes(block: Block) -> tuple[dict[Value, tuple[int, int]], list[str]]:
    """The first and the last step of each buffer, and the node of each step."""
    spans: dict[Value, tuple[int, int]] = {}
    places: list[str] = []
    flying: dict[Value, list[Value]] = {}
    for step, op in enumerate(_steps(block)):
        places.append(memrefs.place_of(op))
        roots = [*map(root_of, accessed(op))]
        if op.name == "memref.dma_start":
            flying[roots[-1]] = roots
        elif op.name == "memref.dma_wait":
            roots = flying.pop(roots[0])
        for root in roots:
            spans[root] = spans.get(root, (step,))[0], step
    return spans, places


def _steps(block: Block) -> Iterator[Operation]:
    """A loop is one step, so that a buffer used in it lives for all of it."""
    for op in walk.operations(block):
        if op.name == "scf.if":
            for branch in walk.blocks(op):
                yield from _steps(branch)
        elif accessed(op):
            yield op
