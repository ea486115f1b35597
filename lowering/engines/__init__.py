"""Ways to run an emitted module."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lowering.errors import RunError

if TYPE_CHECKING:
    from lowering.bindings import Module
    from lowering.engines.interface import Compiled


def compile_module(module: Module, engine: str) -> Compiled:
    if engine == "jit":
        from lowering.engines.jit import Jit

        return Jit(module)
    raise RunError(f"there is no engine '{engine}'")
