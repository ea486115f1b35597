"""Tiling the linalg op of a kernel, with upstream's transform dialect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from lowering.mlir import walk
from lowering.mlir.bindings import Operation, load, mlir

# The elements of a line of the cache, for floats. A shorter axis is near enough anyway.
_TRANSPOSED_BLOCK, _SHORT_AXIS = 16, 64

_SCRIPT = """
module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @tile(%kernel: !transform.any_op {{transform.readonly}}) {{
    %op = transform.structured.match interface{{LinalgOp}} in %kernel
      : (!transform.any_op) -> !transform.any_op
    %tile, %loops:{count} = transform.structured.tile_using_{loop} %op tile_sizes {sizes}
      : (!transform.any_op) -> (!transform.any_op{loops})
    transform.yield
  }}
}}"""


def tile(kernel: Operation, loop: Literal["for", "forall"], sizes: Sequence[int]) -> None:
    """A size of 0 leaves its loop whole. Needs a current context."""
    count = 1 if loop == "forall" else sum(map(bool, sizes))
    loops = ", !transform.any_op" * count
    script = mlir.Module.parse(_SCRIPT.format(loop=loop, sizes=[*sizes], count=count, loops=loops))
    interpreter = load("dialects.transform.interpreter")
    interpreter.apply_named_sequence(kernel, script.body.operations[0], script)


def block_transposes(kernels: Sequence[Operation]) -> None:
    """An op that reads along another axis than it writes then uses each line that it fetches."""
    for kernel in kernels:
        for op in walk.starting(kernel, "linalg.generic"):
            if crossed := _crossed_loops(op):
                tile(
                    kernel,
                    "for",
                    [_TRANSPOSED_BLOCK * (n in crossed) for n in range(max(crossed) + 1)],
                )


def _crossed_loops(op: Operation) -> set[int]:
    """Returns the innermost loop, if it jumps through an input, and the one that follows that."""
    maps = [[str(each) for each in entry.value.results] for entry in op.attributes["indexing_maps"]]
    (*inputs, written), shape = maps, op.operands[len(maps) - 1].type.shape
    if "reduction" in str(op.attributes["iterator_types"]) or not written:
        return set()
    for read in inputs:
        if written[-1] in read[:-1] and read[-1] in written:
            loops = {len(written) - 1, written.index(read[-1])}
            if not all(0 <= shape[loop] <= _SHORT_AXIS for loop in loops):
                return loops
    return set()
