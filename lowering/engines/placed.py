"""Running a placed module so that a wrong plan shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt

from lowering.codegen.aligned import aligned_bytes
from lowering.codegen.executable import Executable, compile
from lowering.codegen.options import CodegenOptions
from lowering.common.dtypes import Array
from lowering.common.errors import RunError
from lowering.mlir import walk
from lowering.mlir.bindings import Module
from lowering.mlir.module import main_function


class Placed:
    """See `Compiled`. Arenas and outputs start as garbage, which differs from call to call.

    All the executables are of one module, and must agree.
    """

    def __init__(self, executables: Sequence[Executable]) -> None:
        self.inputs, self.outputs, _ = executables[0].signature
        self._executables = executables
        self._random = np.random.default_rng(0)

    @classmethod
    def in_jit(cls, module: Module) -> Placed:
        """With DMA there are two executables: one transfers at each start, and one at each wait."""
        variants = [CodegenOptions(transfer_at="start")]
        ops = walk.nested(walk.blocks(main_function(module))[0])
        if any(op.name == "memref.dma_start" for op in ops):
            variants.append(CodegenOptions(transfer_at="wait"))
        return cls([compile(module, options) for options in variants])

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        first, *others = (executable(feeds, self._garbage) for executable in self._executables)
        if any([y.tobytes() for y in first] != [y.tobytes() for y in each] for each in others):
            raise RunError("the results depend on when a transfer takes place")
        return first

    def _garbage(self, count: int, alignment: int) -> Array:
        memory = aligned_bytes(count, alignment)
        memory[:] = self._random.integers(0, 256, count, np.uint8)
        return memory
