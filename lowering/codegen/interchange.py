"""The order of a product's loops."""

from __future__ import annotations

import re

from lowering.mlir import walk
from lowering.mlir.bindings import Module, Operation, mlir, run_passes
from lowering.mlir.module import main_function


def interchange(module: Module) -> None:
    """Make a parallel loop the innermost, for LLVM to vectorize. Each sum keeps its order."""
    run_passes(module, ["linalg-generalize-named-ops"])
    for op in walk.nested(walk.blocks(main_function(module))[0]):
        if op.name == "linalg.generic":
            _reduce_further_out(op)


def _reduce_further_out(op: Operation) -> None:
    kinds = list(op.attributes["iterator_types"])
    parallel = [loop for loop, kind in enumerate(kinds) if "parallel" in str(kind)]
    is_product = len(op.operands) == 3 and 0 < len(parallel) < len(kinds)
    if (
        not is_product
        or _sums_along_rows(op, len(kinds) - 1)
        or any(each.name == "linalg.index" for each in walk.with_bodies(op))
    ):
        return
    order = [*(loop for loop in range(len(kinds)) if loop != parallel[-1]), parallel[-1]]
    loops = f"({', '.join(f'd{loop}' for loop in order)}) ->"
    maps = re.sub(r"\([d\d, ]*\) ->", loops, str(op.attributes["indexing_maps"]))
    op.attributes["indexing_maps"] = mlir.Attribute.parse(maps)
    op.attributes["iterator_types"] = mlir.ArrayAttr.get([kinds[loop] for loop in order])


def _sums_along_rows(op: Operation, loop: int) -> bool:
    """Whether this loop runs along the last axis of all it reads, and so vectorizes as it is."""
    maps = [[str(each) for each in entry.value.results] for entry in op.attributes["indexing_maps"]]
    return all(
        each[-1:] == [f"d{loop}"] or f"d{loop}" not in " ".join(each).split() for each in maps
    )
