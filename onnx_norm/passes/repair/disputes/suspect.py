"""What a rule may ask about a node, and the two ways in which it can settle one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from lowering.common.dtypes import Array
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS
from onnx_norm.analysis.inference import infer_as_onnx
from onnx_norm.analysis.ranges import Ranges
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.builder import Build
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse, Rewrite
from onnx_norm.rewriter.expr import Formula, building


@dataclass(frozen=True)
class Suspect:
    node: ir.Node
    context: Context
    # Slow, and seldom needed.
    ranges: Callable[[], Ranges]

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        return {name: attribute.value for name, attribute in self.node.attributes.items()}

    def operand(self, index: int) -> ir.Value | None:
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def dims(self, index: int) -> list[int | None] | None:
        return None if (x := self.operand(index)) is None else self.context.facts.dims(x)

    def constant(self, index: int) -> Array | None:
        x = self.operand(index)
        return None if x is None else self.context.facts.constant(x, MAX_SHAPE_ELEMENTS)

    def is_misinferred(self) -> bool:
        """Whether ONNX's inference gives the first result another rank or size than a run does."""
        node, facts, signature = self.node, self.context.facts, self.context.signature(self.node)
        assert signature is not None
        shapes = [*map(facts.shape, node.inputs)]
        theirs = infer_as_onnx(node, signature, shapes, facts.shape_operands(node))[0].shape
        if theirs is None or (true := facts.shape(node.outputs[0])) is None:
            return False
        pairs = zip(true, theirs, strict=False)
        return len(true) != len(theirs) or any(isinstance(n, int) and n != m for m, n in pairs)

    def by(self, formula: Formula, **keywords: Any) -> Build:
        """Returns the formula on the node's operands."""
        return building(formula, *self.node.inputs, **keywords)

    def as_onnx_runtime(self, reason: str, build: Build) -> Rewrite:
        self.context.note_if_it_runs(self.node)
        return Rewrite(Code.DISPUTED, reason, build)

    def as_specified(
        self, fault: str, form: Build | Refuse, grade: Grade = Grade.EXACT
    ) -> Decision | None:
        """`fault` says what ONNX Runtime does. The lowering rules need no other form."""
        context = self.context
        reason = f"ONNX Runtime {fault}; the result keeps to the specification"
        context.warn(self.node, Code.RUNTIME_DIFFERS, reason)
        context.right_as_is.discard(self.node)
        if context.options.backend:
            return None
        if isinstance(form, Refuse):
            return form
        reason = "rewritten, so that every consumer gives the specification's result"
        return Rewrite(Code.DISPUTED, reason, form, grade=grade)

    def without_a_form(self, fault: str, remedy: str) -> Decision | None:
        reason = f"ONNX Runtime {fault}, and no other form of it is known"
        return self.as_specified(fault, Refuse(Code.AMBIGUOUS, reason, remedy))
