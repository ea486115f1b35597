"""Running the code of an object file, for `--verify`."""

from __future__ import annotations

from collections.abc import Callable

from lowering.codegen.program import Program
from lowering.engines.placed import Callee, Placed
from lowering.mlir.bindings import Module


class Native(Placed):
    """See `Compiled`. It compiles for itself, whatever the engine."""

    def _compile(self, module: Module, engine: Callable[[Module], Callee]) -> list[Callee]:
        return [Program(module, "model")]
