"""What `lower` returns."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from onnx_norm.errors import InputError
from onnx_norm.files import atomic, names
from onnx_norm.report import Report

if TYPE_CHECKING:
    from lowering.common.ports import Compiled
    from onnx_norm.emit.backend import Backend


class Lowered:
    """An MLIR module, and what was done on the way to it. `str()` is the whole module as text."""

    def __init__(self, backend: Backend) -> None:
        self.module: Any = backend.module
        self.report: Report = backend.report
        self._backend = backend

    def __str__(self) -> str:
        return self.text()

    def text(self, *, generic: bool = False) -> str:
        """Returns the module as text. Every MLIR version reads the generic form."""
        return self._backend.text(generic=generic)

    @property
    def weight_arguments(self) -> Mapping[str, ir.TensorProtocol]:
        """With `weights="arguments"`, the tensors that `@main` takes after the inputs, by name."""
        return self._backend.weights.arguments

    def save(
        self, path: str | os.PathLike[str], *, generic: bool = False, flatbuffer: bool = False
    ) -> None:
        """Writes text or, if the name ends in `.mlirbc`, bytecode.

        With `to="object"`, it writes an object file, and its C header beside it. With `to="native"`
        or `"iree"`, it writes a stored model. With `to="tosa"`, `flatbuffer` writes TOSA's binary
        format.
        """
        path, backend = Path(path), self._backend
        if generic and (names.is_bytecode(path) or flatbuffer or backend.binary_suffix):
            raise InputError(f"generic is a form of MLIR's text, and {path} would not be text")
        atomic.refuse_overwriting(path, backend.input_files())
        if flatbuffer:
            backend.save_flatbuffer(path)
        else:
            backend.save(path, generic=generic)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the memory plan as SVG, time against offset."""
        drawing = self._backend.plot()
        atomic.refuse_overwriting(Path(path), self._backend.input_files())
        with atomic.replacing(Path(path)) as file:
            file.write(drawing.encode())


def backend_of(lowered: Lowered) -> Backend:
    """Returns the back end that holds the module, and the normalized model behind it."""
    return lowered._backend


def compiled(lowered: Lowered, engine: str | None = None, threads: int | None = None) -> Compiled:
    """Returns the module as a function of the model's own inputs. It raises `LoweringError`."""
    from lowering.engines.loader import for_callers  # Normalizing has no use for it.

    backend = backend_of(lowered)
    return for_callers(backend.load(backend.engine(engine)), threads)
