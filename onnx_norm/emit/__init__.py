"""The back ends: each takes a normalized model to a module, and can save and load that."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from lowering.common.errors import BindingsError
from onnx_norm.choices import BACKENDS
from onnx_norm.errors import InputError
from onnx_norm.keywords import require_choice

if TYPE_CHECKING:
    from onnx_norm.emit.backend import Backend


def backend_named(name: str) -> type[Backend]:
    """Returns the class for a value of `--emit`. This is what loads MLIR."""
    require_choice("to", name, BACKENDS)
    try:
        file = importlib.import_module(f"{__name__}.{name}")
    except BindingsError as error:
        raise InputError(str(error)) from error
    classes: list[type[Backend]] = [x for x in vars(file).values() if isinstance(x, type)]
    return next(each for each in classes if getattr(each, "name", None) == name)
