"""Ways to run an emitted module."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from lowering.common.backends import BACKENDS, ENGINES
from lowering.errors import RunError

if TYPE_CHECKING:
    from lowering.bindings import Module
    from lowering.engines.interface import Compiled


def compile_module(module: Module, engine: str) -> Compiled:
    attributes = module.operation.attributes
    marked = (b for b in reversed(BACKENDS.values()) if b.marker and b.marker in attributes)
    backend = next(marked, None)
    if engine not in (engines := backend.engines if backend else ENGINES):
        raise RunError(f"this module runs only in {' or '.join(engines)}, not in '{engine}'")
    compiler = resolve_name(ENGINES[engine])
    compiled: Compiled = (
        resolve_name(backend.runner)(module, compiler) if backend else compiler(module)
    )
    return compiled
