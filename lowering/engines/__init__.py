"""Ways to run an emitted module."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lowering.errors import RunError

if TYPE_CHECKING:
    from lowering.bindings import Module
    from lowering.engines.interface import Compiled


def compile_module(module: Module, engine: str) -> Compiled:
    from lowering.module import PLACED_ATTRIBUTE, TOSA_ATTRIBUTE

    if PLACED_ATTRIBUTE in module.operation.attributes:
        from lowering.engines.placed import Placed

        if engine != "jit":
            raise RunError("only the JIT runs a placed module")
        return Placed(module)
    if TOSA_ATTRIBUTE in module.operation.attributes:
        from lowering.engines.tosa import Tosa

        return Tosa(module, lambda lowered: compile_module(lowered, engine))
    if engine == "jit":
        from lowering.engines.jit import Jit

        return Jit(module)
    if engine == "iree":
        from lowering.engines.iree import Iree

        return Iree(module)
    raise RunError(f"the engine must be jit or iree, not '{engine}'")
