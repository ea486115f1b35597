"""What a back end is asked for, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lowering.common.backends import Backend
from onnx_norm.options import Options


@dataclass(frozen=True)
class Request:
    """The keywords of `lower`."""

    backend: Backend
    options: Options
    weights_as_arguments: bool
    forbid: Collection[str]
    memory: Path | None
    entry: str | None = None


class Emitted(NamedTuple):
    module: Any
    plan: Any = None
    # Writes the file, for a back end whose file is not MLIR.
    save: Callable[[Path], None] | None = None
