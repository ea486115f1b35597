"""What `normalize` returns."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import Generic, TypeVar

import onnx
import onnx_ir as ir

from lowering.common.graphs import all_graphs, defined_values
from onnx_norm.files import atomic, names
from onnx_norm.files.exporter import ExportedProgram, is_program
from onnx_norm.files.read import working_copy
from onnx_norm.files.serialize import Skeleton
from onnx_norm.files.write import write
from onnx_norm.pipeline import Outcome, Premises
from onnx_norm.report import Code, Report, Warning

Model = TypeVar("Model", ir.Model, onnx.ModelProto, ExportedProgram)


class Normalized(Generic[Model]):
    """A new model, and what was done to it."""

    def __init__(self, model: Model, outcome: Outcome) -> None:
        self.report: Report = outcome.report
        self._model: Model = model
        self._premises: Premises = outcome.premises
        self._weight_files = outcome.skeleton.preserved.weight_files
        self._folder: Path = Path.cwd()
        # Once the caller has the model, they may edit it, and then expect that saved.
        self._skeleton: Skeleton | None = outcome.skeleton

    @property
    def model(self) -> Model:
        inner = self._model.model if is_program(self._model) else self._model
        if self._skeleton is not None and isinstance(inner, ir.Model):
            _unshare(inner)
        self._skeleton = None  # That also frees the weights of a given ModelProto.
        return self._model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model, in the format that the name implies. The report tells of weights."""
        atomic.refuse_overwriting(Path(path), self._weight_files)
        note = write(skeleton_of(self), Path(path))
        self.report.warnings = [w for w in self.report.warnings if w.code != Code.WEIGHTS]
        if note:
            self.report.warnings.append(Warning(code=Code.WEIGHTS, reason=note))
        names.warn_if_misnamed(Path(path), names.ONNX, self.report)


def premises_of(result: Normalized[Model]) -> Premises:
    """Returns what the result rests on, which does not follow the caller's edits."""
    return result._premises


def copy_of(result: Normalized[Model]) -> ir.Model:
    """Returns a private copy of the model as it is now."""
    return working_copy(result._model, result._folder)


def skeleton_of(result: Normalized[Model]) -> Skeleton:
    """Returns the model as it is now, ready to be written."""
    return result._skeleton or Skeleton(copy_of(result))


def _unshare(model: ir.Model) -> None:
    """Setting one value's `dtype` must change neither another value nor the caller's model."""
    for graph in all_graphs(model):
        for value in defined_values(graph):
            value.type = copy.deepcopy(value.type)
            value.shape = None if value.shape is None else value.shape.copy()
