"""The normalizer as a pass for onnx_ir's and onnxscript's pipelines."""

from __future__ import annotations

import os
from typing import Unpack

import onnx_ir as ir

from onnx_norm import steps
from onnx_norm.files.read import working_copy
from onnx_norm.options import TypeKeywords, TypeOptions
from onnx_norm.report import Report
from onnx_norm.results import Normalized


class NormalizeTypesPass(ir.passes.InPlacePass):
    """Takes the keywords of `normalize`. `report` is that of the latest run.

    A refusal leaves the model as it was. It is a `RefusedError`, which a pass manager wraps.
    """

    def __init__(
        self, target: str | os.PathLike[str] = "portable", **keywords: Unpack[TypeKeywords]
    ) -> None:
        super().__init__()
        self._options = TypeOptions.of(target=target, **keywords)
        self.report = Report(self._options.target.name)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        outcome = steps.normalize(lambda: working_copy(model), self._options)
        result = Normalized(outcome.model, outcome)
        self.report = result.report
        if result.report.changes:
            normalized = result.model
            model.graph, model.ir_version = normalized.graph, normalized.ir_version
            model.functions.clear()
            model.functions.update(normalized.functions)
        return ir.passes.PassResult(model, modified=bool(result.report.changes))
