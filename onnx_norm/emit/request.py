"""What a back end is asked for, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from lowering.common.backends import Backend
from onnx_norm.analysis.scopes import source_line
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


def where(path: str, node: ir.Node | None) -> dict[str, Any]:
    """The fields of a report's entry that say which node it is about."""
    if node is None:
        return {"node": path}
    return {"node": path, "op_type": node.op_type, "source": source_line(node)}
