"""What `normalize` and `lower` return."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import onnx
import onnx_ir as ir

from lowering.common.backends import Backend
from lowering.common.graphs import all_graphs, defined_values
from onnx_norm.errors import InputError
from onnx_norm.files import atomic, names
from onnx_norm.files.exporter import ExportedProgram, is_program
from onnx_norm.files.preserve import preserved
from onnx_norm.files.read import working_copy
from onnx_norm.files.serialize import Skeleton
from onnx_norm.files.write import write
from onnx_norm.options import Terms, require_flag
from onnx_norm.report import Code, Report, Warning

if TYPE_CHECKING:
    from lowering.core.weights import Weights
    from lowering.memory.plan import Plan

Model = TypeVar("Model", ir.Model, onnx.ModelProto, ExportedProgram)


class Normalized(Generic[Model]):
    """A new model, and what was done to it."""

    def __init__(self, model: Model, report: Report, skeleton: Skeleton, terms: Terms) -> None:
        self.report: Report = report
        self.terms: Terms = terms  # For this package's own use.
        self._model: Model = model
        self._skeleton: Skeleton | None = skeleton
        self._folder: Path = Path.cwd()
        self._inputs = skeleton.preserved.weight_files

    @property
    def model(self) -> Model:
        inner = self._model.model if is_program(self._model) else self._model
        if self._skeleton is not None and isinstance(inner, ir.Model):
            _unshare(inner)
        self._skeleton = None  # The caller may edit the model, and then expects that saved.
        return self._model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, in the format that the name implies. The report tells of weights."""
        atomic.refuse_overwriting(Path(path), self._inputs)
        note = write(self.skeleton(), Path(path))
        self.report.warnings = [w for w in self.report.warnings if w.code != Code.WEIGHTS]
        if note:
            self.report.warnings.append(Warning(code=Code.WEIGHTS, reason=note))
        names.warn_if_misnamed(Path(path), names.ONNX, self.report)

    def skeleton(self) -> Skeleton:
        """For this package's own use."""
        return self._skeleton or Skeleton(self.working_copy())

    def working_copy(self) -> ir.Model:
        """For this package's own use."""
        return working_copy(self._model, self._folder)


def _unshare(model: ir.Model) -> None:
    """Setting one value's `dtype` must change neither another value nor the caller's model."""
    for graph in all_graphs(model):
        for value in defined_values(graph):
            value.type = copy.deepcopy(value.type)
            value.shape = None if value.shape is None else value.shape.copy()


class Origin(NamedTuple):
    """The normalized model behind a module, and the way to lower another just so."""

    model: ir.Model
    backend: Backend
    lower: Callable[[ir.Model], Lowered]


@dataclass(frozen=True)
class Lowered:
    """An MLIR module, and what was done on the way to it. `str()` is the whole module as text."""

    module: Any = field(repr=False)
    report: Report
    _weights: Weights = field(repr=False)
    # For this package's own use.
    origin: Origin = field(repr=False)
    plan: Plan | None = field(repr=False, default=None)
    _save: Callable[[Path], None] | None = field(repr=False, default=None)

    def __str__(self) -> str:
        return self.text()

    def text(self, *, generic: bool = False) -> str:
        """The module as text. Every MLIR version reads the generic form."""
        from lowering.mlir.output import as_text

        return as_text(self.module, generic=generic)

    @property
    def weight_arguments(self) -> Mapping[str, ir.TensorProtocol]:
        """With `weights="arguments"`, the tensors that `@main` takes after the inputs, by name."""
        return self._weights.arguments

    def save(
        self, path: str | os.PathLike[str], *, generic: bool = False, flatbuffer: bool = False
    ) -> None:
        """Write text or, if the name ends in `.mlirbc`, bytecode.

        With `to="object"`, write an object file, and its C header beside it. With `to="tosa"`,
        `flatbuffer` writes TOSA's binary format.
        """
        from lowering.mlir.output import write_module

        path, weights = Path(path), self._weights
        is_bytecode = path.suffix.lower() == ".mlirbc"
        if generic and (is_bytecode or flatbuffer or self._save is not None):
            raise InputError(f"generic is a form of MLIR's text, and {path} would not be text")
        atomic.refuse_overwriting(path, self._inputs())
        if flatbuffer:
            self._save_flatbuffer(path)
            return
        if self._save is not None:
            self._save(path)
            names.warn_if_misnamed(path, names.OBJECT, self.report)
            return
        needed = weights.embedded_bytes * (1 if is_bytecode else 2)
        atomic.require_space(path, needed, "Keep them out of the module with --weights arguments.")
        with atomic.replacing(path) as file:
            if is_bytecode and (own_format := self.origin.backend.bytecode):
                file.write(resolve_name(own_format)(self.module))
            else:
                write_module(self.module, file, weights, bytecode=is_bytecode, generic=generic)
        names.warn_if_misnamed(path, names.MLIR, self.report)
        if not is_bytecode and not generic:
            self.warn_of_short_syntax()

    def warn_of_short_syntax(self) -> None:
        """For this package's own use."""
        readers = self.origin.backend.generic_readers
        reason = f"{readers} cannot read this text, since its syntax differs between MLIR versions"
        warning = Warning(code=Code.SYNTAX, reason=reason, remedy="For them, pass --generic.")
        if readers and warning not in self.report.warnings:
            self.report.warnings.append(warning)

    def _save_flatbuffer(self, path: Path) -> None:
        require_flag("flatbuffer", self.origin.backend)
        from onnx_norm.emit.flatbuffer import write_flatbuffer

        write_flatbuffer(self.module, self._weights, path)
        names.warn_if_misnamed(path, names.FLATBUFFER, self.report)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the memory plan as SVG, time against offset."""
        if self.plan is None:
            raise InputError(
                'only a module lowered with to="memref" or "object" has a plan to draw'
            )
        from lowering.memory.plot import as_svg

        atomic.refuse_overwriting(Path(path), self._inputs())
        with atomic.replacing(Path(path)) as file:
            file.write(as_svg(self.plan).encode())

    def _inputs(self) -> list[Path]:
        return [*self._weights.files, *filter(None, [preserved(self.origin.model).source])]
