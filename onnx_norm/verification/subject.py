"""What is being verified: a normalized model, and perhaps the module made from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx_ir as ir

from onnx_norm.analysis.scopes import label
from onnx_norm.files.read import working_copy
from onnx_norm.report import Code, Grade, Report
from onnx_norm.results import Lowered, Normalized

Result: TypeAlias = Normalized[Any] | Lowered


@dataclass(frozen=True)
class Subject:
    model: ir.Model
    report: Report
    lowered: Lowered | None = None

    @classmethod
    def of(cls, result: Result) -> Subject:
        if isinstance(result, Lowered):
            return cls(working_copy(result.origin.model), result.report, result)
        return cls(result.working_copy(), result.report)

    def with_model(self, model: ir.Model) -> Subject:
        """A part or a variant of the model, lowered as the whole was. That can be refused."""
        return Subject(model, self.report, self.lowered and self.lowered.origin.lower(model))

    def changed_nodes(self, graph: ir.Graph, *, consented: bool = True) -> set[ir.Node]:
        """The graph's nodes that the report says were changed, or changed inside.

        Without `consented`, not those whose values the user said are small.
        """
        labels = {
            change.node.split(" > ")[0]
            for change in self.report.changes
            if consented or change.grade != Grade.LOSSY or change.code == Code.POW
        }
        return {node for node in graph if label(node) in labels}
