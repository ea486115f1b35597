"""Running a placed module in the JIT, so that a wrong plan shows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
import numpy.typing as npt

from lowering.common.dtypes import Array
from lowering.common.errors import RunError
from lowering.memory import memrefs
from lowering.mlir import walk
from lowering.mlir.bindings import Module, Value, mlir
from lowering.mlir.module import main_function
from lowering.mlir.output import as_bytecode
from lowering.mlir.signature import arenas, ports


class Callee(Protocol):
    def invoke(self, arguments: list[Array]) -> None: ...


class Placed:
    """See `Compiled`. Arenas and outputs start as garbage, which differs from call to call.

    MLIR does not lower DMA. Each transfer is a copy at its start in one program, and at its wait in
    another, and the two must agree.
    """

    def __init__(self, module: Module, engine: Callable[[Module], Callee]) -> None:
        self.inputs, self.outputs = ports(module)
        self._arenas = arenas(module)
        self._programs = self._compile(module, engine)
        self._garbage = np.random.default_rng(0)

    def _compile(self, module: Module, engine: Callable[[Module], Callee]) -> list[Callee]:
        ops = walk.nested(main_function(module).regions[0].blocks[0])
        has_dma = any(op.name == "memref.dma_start" for op in ops)
        moments = ("start", "wait") if has_dma else ("start",)
        return [engine(with_copies(module, at)) for at in moments]

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        first, *others = (self._run(program, feeds) for program in self._programs)
        if any([y.tobytes() for y in first] != [y.tobytes() for y in each] for each in others):
            raise RunError("the results depend on when a transfer takes place")
        return first

    def _run(self, program: Callee, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        inputs, outputs = [port.accept(feeds) for port in self.inputs], []
        for port in self.outputs:
            like = np.empty([size or 0 for size in port.shape], port.dtype.numpy())
            outputs.append(
                self._bytes(like.nbytes, like.itemsize).view(like.dtype).reshape(like.shape)
            )
        scratch = [self._bytes(arena.size, arena.alignment) for arena in self._arenas]
        program.invoke([*inputs, *outputs, *scratch])
        return [port.from_memory(y) for port, y in zip(self.outputs, outputs, strict=True)]

    def _bytes(self, count: int, alignment: int) -> Array:
        spare = np.empty(count + alignment, np.uint8)
        aligned = spare[-spare.ctypes.data % alignment :][:count]
        aligned[:] = self._garbage.integers(0, 256, count, np.uint8)
        return aligned


def with_copies(source: Module, at: str) -> Module:
    """A copy in a context of its own, where each transfer is done at its "start" or "wait"."""
    with mlir.Context(), mlir.Location.unknown():
        module = mlir.Module.parse(as_bytecode(source))
        ends: dict[Value, list[Value]] = {}
        for op in list(walk.nested(main_function(module).regions[0].blocks[0])):
            if op.name.startswith("memref.dma_"):
                *buffers, tag = filter(memrefs.is_buffer, op.operands)
                ends[tag] = buffers or ends[tag]
                if op.name.endswith(at):
                    memrefs.create("memref.copy", op, ends[tag])
                op.erase()
    return module
