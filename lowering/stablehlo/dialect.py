"""The dialect's own bindings: registering it, and its versioned format."""

from __future__ import annotations

from typing import Any

from lowering.mlir.bindings import Module, load, mlir
from lowering.mlir.module import rename_entry
from lowering.mlir.output import as_bytecode


def _bindings() -> Any:
    return load("_mlir_libs._stablehlo")


def register(context: Any) -> None:
    _bindings().register_dialect(context)


def portable_artifact(module: Module, entry: str | None = None) -> bytes:
    """For readers up to twelve weeks older, and all later ones. `entry` renames the function."""
    bindings, context = _bindings(), mlir.Context()
    register(context)
    copy = mlir.Module.parse(as_bytecode(module), context)  # Serializing rewrites the module.
    if entry is not None:
        rename_entry(copy, entry)
    age = bindings.StablehloCompatibilityRequirement.WEEK_12
    version = bindings.get_version_from_compatibility_requirement(age)
    return bytes(bindings.serialize_portable_artifact(copy, version))
