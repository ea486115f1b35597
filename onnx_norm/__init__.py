"""Resolve element types in ONNX graphs, and lower them to upstream MLIR."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from onnx_norm.errors import InputError, OnnxNormError, RefusedError

if TYPE_CHECKING:
    from onnx_norm import backend
    from onnx_norm.api import lower, normalize, verify
    from onnx_norm.plugin import NormalizeTypesPass
    from onnx_norm.verification.comparison import MismatchError

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "MismatchError",
    "NormalizeTypesPass",
    "OnnxNormError",
    "RefusedError",
    "backend",
    "lower",
    "normalize",
    "verify",
]

# Imported on first use, so that `--help` does not wait for onnx.
_LAZY = {
    "MismatchError": "verification.comparison",
    "NormalizeTypesPass": "plugin",
    "lower": "api",
    "normalize": "api",
    "verify": "api",
}


def __getattr__(name: str) -> object:
    if name in ("backend", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
