"""What `normalize` and `lower` return."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import onnx
import onnx_ir as ir

from onnx_norm.files.atomic import replacing
from onnx_norm.files.read import working_copy
from onnx_norm.files.write import write
from onnx_norm.report import Report

Model = TypeVar("Model", ir.Model, onnx.ModelProto)


@dataclass(frozen=True)
class Normalized(Generic[Model]):
    """A new model, and what was done to it."""

    model: Model = field(repr=False)
    report: Report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, in the format that the name implies, with its weights."""
        model = self.model if isinstance(self.model, ir.Model) else working_copy(self.model)
        write(model, Path(path))


@dataclass(frozen=True)
class Lowered:
    """An MLIR module, and what was done on the way to it. `str()` is the whole module as text."""

    module: Any = field(repr=False)
    report: Report

    def __str__(self) -> str:
        return self.text()

    def text(self, *, generic: bool = False) -> str:
        """The module as text. Every MLIR version reads the generic form."""
        from lowering.output import as_text

        return as_text(self.module, generic=generic)

    def save(self, path: str | os.PathLike[str], *, generic: bool = False) -> None:
        """Write text or, if the name ends in `.mlirbc`, bytecode."""
        from lowering.output import write_bytecode

        with replacing(Path(path)) as file:
            if Path(path).suffix.lower() == ".mlirbc":
                write_bytecode(self.module, file)
            else:
                file.write(self.text(generic=generic).encode())
