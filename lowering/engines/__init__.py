"""Ways to run an emitted module."""

from __future__ import annotations

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lowering.common.ports import Compiled
    from lowering.mlir.bindings import Module


def compiler(engine: str) -> Callable[[Module], Compiled]:
    """Returns the engine's class, which the file of that name has."""
    found: Callable[[Module], Compiled] = resolve_name(f"{__name__}.{engine}:{engine.title()}")
    return found


def is_installed(engine: str) -> bool:
    return engine == "jit" or bool(resolve_name(f"{__name__}.{engine}:is_installed")())
