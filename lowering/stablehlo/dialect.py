"""The dialect's own bindings: registering it, and its versioned format."""

from __future__ import annotations

import functools
from typing import Any

from lowering.mlir.bindings import Module, load, mlir
from lowering.mlir.module import rename_entry
from lowering.mlir.output import as_bytecode


def _bindings() -> Any:
    return load("_mlir_libs._stablehlo")


def register(context: Any) -> None:
    _bindings().register_dialect(context)


@functools.cache
def register_passes() -> None:
    _bindings().register_stablehlo_passes()


def parsed(source: bytes) -> Module:
    """Returns the module in a context of its own, which is freed with it."""
    context = mlir.Context()
    context.enable_multithreading(False)
    register(context)
    return mlir.Module.parse(source, context)


def portable_artifact(module: Module, entry: str | None = None) -> bytes:
    """For readers up to twelve weeks older, and all later ones. `entry` renames the function."""
    bindings, copy = _bindings(), parsed(as_bytecode(module))  # Serializing rewrites the module.
    if entry is not None:
        rename_entry(copy, entry)
    age = bindings.StablehloCompatibilityRequirement.WEEK_12
    version = bindings.get_version_from_compatibility_requirement(age)
    return bytes(bindings.serialize_portable_artifact(copy, version))
