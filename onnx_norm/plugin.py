"""The normalizer as a pass for onnx_ir's and onnxscript's pipelines."""

from __future__ import annotations

import os
from typing import Any

import onnx_ir as ir

from onnx_norm.api import normalize
from onnx_norm.options import Options
from onnx_norm.report import Report


class NormalizeTypesPass(ir.passes.InPlacePass):
    """Takes the keywords of `normalize`. `report` is that of the latest run.

    A refusal leaves the model as it was. It is a `RefusedError`, which a pass manager wraps.
    """

    def __init__(self, target: str | os.PathLike[str] = "portable", **options: Any) -> None:
        super().__init__()
        checked = {name: given for name, given in options.items() if name != "inputs"}
        self.report = Report(Options.of(target, **checked).target.name)
        self._target = target
        self._options = options

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        result = normalize(model, self._target, **self._options)
        self.report = result.report
        if result.report.changes:
            normalized = result.model
            model.graph, model.ir_version = normalized.graph, normalized.ir_version
            model.functions.clear()
            model.functions.update(normalized.functions)
        return ir.passes.PassResult(model, modified=bool(result.report.changes))
