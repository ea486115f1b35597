"""Ways to run an emitted module."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from lowering.common.backends import BACKENDS, ENGINES, Backend
from lowering.common.errors import RunError

if TYPE_CHECKING:
    from lowering.mlir.bindings import Module
    from lowering.mlir.signature import Compiled


def default_engine(backend: Backend) -> str:
    """With none installed, the first, which then says what to install."""
    return next(filter(_is_installed, backend.engines), backend.engines[0])


def _is_installed(engine: str) -> bool:
    file = resolve_name(ENGINES[engine].partition(":")[0])
    return not hasattr(file, "is_installed") or bool(file.is_installed())


def compile_module(module: Module, engine: str) -> Compiled:
    from lowering.engines.seeded import Seeded  # Loads MLIR.

    attributes = module.operation.attributes
    marked = (b for b in reversed(BACKENDS.values()) if b.marker and b.marker in attributes)
    backend = next(marked, BACKENDS["linalg"])
    if engine not in backend.engines:
        raise RunError(
            f"this module runs only in {' or '.join(backend.engines)}, not in '{engine}'"
        )
    compiler = resolve_name(ENGINES[engine])
    compiled: Compiled = (
        resolve_name(backend.runner)(module, compiler) if backend.runner else compiler(module)
    )
    return Seeded(compiled) if any(port.is_state for port in compiled.inputs) else compiled
