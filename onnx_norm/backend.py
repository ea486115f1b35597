"""A standard ONNX backend, which compiles a model and runs it here; and `load`, for a stored one.

The module itself has the interface of `onnx.backend.base.Backend`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from onnx_norm.runnable import Runnable, load

if TYPE_CHECKING:
    from onnx_norm.preparing import (
        Backend,
        Prepared,
        is_compatible,
        prepare,
        run_model,
        run_node,
        supports_device,
    )

__all__ = [
    "Backend",
    "Prepared",
    "Runnable",
    "is_compatible",
    "load",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


def __getattr__(name: str) -> object:
    """The compiler is imported on first use, so that a process that only loads does without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("onnx_norm.preparing"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
