"""The only file that names the MLIR Python package.

PyPI has no build of upstream's bindings under their own name, so by default we take the copy in
the torch-mlir wheel. `ONNX_NORM_MLIR=mlir` selects upstream's package.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from lowering.common.errors import BindingsError

PACKAGE = os.environ.get("ONNX_NORM_MLIR") or "torch_mlir"


def load(name: str) -> Any:
    """One module of the bindings."""
    try:
        return importlib.import_module(f"{PACKAGE}.{name}")
    except (ImportError, TypeError) as error:
        remedy = (
            "Lowering needs them; normalizing does not. Run: pip install torch-mlir. It has no "
            "wheel for Windows on Arm or free-threaded Python, so use another Python there."
            if PACKAGE == "torch_mlir"
            else "Install that package, or unset ONNX_NORM_MLIR"
        )
        raise BindingsError(
            f"MLIR's bindings '{PACKAGE}' do not load ({error}). {remedy}"
        ) from error


mlir = load("ir")
if not hasattr(mlir.Block, "add_argument"):
    raise BindingsError(
        f"MLIR's bindings '{PACKAGE}' are too old. Install those of MLIR 19 or later."
    )

# The bindings have no version, but blocks got this attribute in MLIR 21.
IS_BEFORE_21 = not hasattr(mlir.Block, "successors")

# The package is chosen at run time, so these only tell the reader what is meant.
Attribute: TypeAlias = Any
Block: TypeAlias = Any
Module: TypeAlias = Any
Operation: TypeAlias = Any
Type: TypeAlias = Any
Value: TypeAlias = Any


def run_passes(module: Module, passes: Sequence[str]) -> None:
    """Without the verifier between them, which would take most of the time."""
    text = f"builtin.module({','.join(passes)})"
    manager = load("passmanager").PassManager.parse(text, module.context)
    manager.enable_verifier(False)
    manager.run(module.operation)
