"""What every pass shares: the working model, what is known of it, and the report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from lowering.common.dtypes import element_type, type_name
from lowering.common.graphs import nested_graphs, subgraphs
from onnx_norm.analysis.facts import Facts
from onnx_norm.analysis.proofs import Assumptions
from onnx_norm.analysis.scopes import Scopes, source_line
from onnx_norm.options import TypeOptions
from onnx_norm.report import Change, Code, Grade, Refusal, Report, Warning
from onnx_norm.rewriter.builder import NeedsOpset, NodeBuilder
from onnx_norm.rewriter.editor import Editor
from onnx_norm.targets.uses import Use
from onnx_norm.types.signature import TypeSignature, signature_at

TYPES_SHOWN = 4


@dataclass
class Instance:
    """A local function's copy for one way of calling it."""

    original: ir.Function
    copy: ir.Function
    calls: list[ir.Node] = field(default_factory=list)


@dataclass
class Lessons:
    """What earlier attempts at this model found out too late to act on."""

    # The opsets that they asked for. The model moves to the last.
    opsets: list[NeedsOpset] = field(default_factory=list)
    # Whether the ranks that inner values and the outputs declare have proved false.
    false_inner_ranks: bool = False
    false_output_ranks: bool = False
    # The element types of the sequences that Loops carry, by the Loop's path and the position.
    carried: dict[tuple[str, int], ir.DataType] = field(default_factory=dict)


class StartAgain(Exception):
    """The context has a new lesson, which bears on edits that are already made."""


class Context:
    """One run over a model that is ours to edit."""

    def __init__(
        self,
        model: ir.Model,
        options: TypeOptions,
        report: Report,
        lessons: Lessons | None = None,
    ) -> None:
        self.lessons = lessons or Lessons()
        self.model = model
        self.options = options
        self.target = options.target
        self.report = report
        self.scopes = Scopes()
        self.facts = Facts(model.graph, self.signature)
        self.editor = Editor(model, self.scopes, self.facts, self.signature)
        # The graphs whose types are resolved, outermost first: the main graph, its subgraphs, and
        # one body for each way in which a local function is called.
        self.graphs: dict[ir.Graph, None] = {}
        self.instances: dict[object, Instance] = {}
        self.refused: set[ir.Node] = set()
        # The nodes that the target runs right, and whatever has taken their places.
        self.right_as_is: set[ir.Node] = set()
        self.assumed = Assumptions()
        self._warned: set[tuple[ir.Node, Code]] = set()
        self._opsets: dict[str, int] = {}
        for function in model.functions.values():
            self._opsets |= function.opset_imports
        self._opsets |= model.opset_imports
        self.source_opset = self.opset
        (first, last), needs = self.target.opsets, self.lessons.opsets
        self.tried_opsets = [min(max(self.opset, first), last), *(need.opset for need in needs)]
        why = "it was asked for" if first == last else f"{self.target.name} reads no other"
        self.opset_reason = needs[-1].reason if needs else why
        if self.source_opset or needs:  # A model of only ai.onnx.ml may import no default opset.
            self._opsets[""] = self.tried_opsets[-1]

    @property
    def opset(self) -> int:
        return self.opset_of("")

    def opset_of(self, domain: str) -> int:
        return self._opsets.get(domain, 0)

    def can_move_to(self, opset: int) -> bool:
        """Whether to start again at this opset: the target reads it, and it is untried."""
        return opset <= self.target.opsets[1] and opset not in self.tried_opsets[1:]

    def signature(self, node: ir.Node) -> TypeSignature | None:
        return signature_at(node.op_type, self._opsets.get(node.domain, 0), node.domain)

    def use_of(self, node: ir.Node) -> Use:
        signature = self.signature(node)
        assert signature is not None
        return self.target.use_of(node, signature, self.opset, self.facts)

    def nodes(self, *op_types: str) -> Iterator[ir.Node]:
        """The standard nodes of these types, or of any. They may be edited on the way."""
        for graph in list(self.graphs):
            for node in [n for n in graph if not op_types or n.op_type in op_types]:
                is_there = node.graph is graph and graph in self.graphs
                if is_there and not node.domain and node not in self.refused:
                    yield node

    def forget_subgraphs(self, removed: ir.Node, successors: Sequence[ir.Node]) -> None:
        """Those of a node that was replaced, unless a successor has them now."""
        inherited = {graph for node in successors for _, graph in subgraphs(node)}
        for _, outer in subgraphs(removed):
            for graph in list(nested_graphs(outer)) if outer not in inherited else ():
                self.graphs.pop(graph, None)
                self.editor.detach(graph)

    def adopt_subgraphs(self, nodes: Iterable[ir.Node]) -> None:
        """Those of new nodes, so that later passes see what is in them."""
        for node in nodes:
            for name, graph in subgraphs(node):
                self.scopes.enter(graph, node, name)
                self.graphs[graph] = None
                self.adopt_subgraphs(graph)

    def reissue(
        self, node: ir.Node, inputs: Sequence[ir.Value | None], results: int, b: NodeBuilder
    ) -> Sequence[ir.Value]:
        """Insert a node that takes over this one's subgraphs, whose ports have been edited."""
        found = b.ops(node.op_type, inputs, node.attributes, results)
        node.attributes.clear()
        self.adopt_subgraphs(b.nodes[-1:])
        self.facts.forget_shapes()
        return found

    def changed(self, node: ir.Node, code: Code, reason: str, grade: Grade = Grade.EXACT) -> None:
        fields: dict[str, Any] = self.place_of(node) | {"for_others": node in self.right_as_is}
        self.report.changes.append(Change(code=code, reason=reason, grade=grade, **fields))

    def note_if_it_runs(self, node: ir.Node) -> None:
        """Call before a rewrite that is meant for other consumers than the reference."""
        if self.target.is_reference and node not in self.editor.inserted:
            if self.target.check(self.use_of(node)).runs:
                self.right_as_is.add(node)

    def warn(self, node: ir.Node, code: Code, reason: str, remedy: str = "") -> None:
        if (node, code) not in self._warned:
            self._warned.add((node, code))
            warning = Warning(code=code, reason=reason, remedy=remedy, **self.place_of(node))
            self.report.warnings.append(warning)

    def refuse(self, node: ir.Node, code: Code, reason: str, remedy: str = "") -> None:
        self.refused.add(node)
        refusal = Refusal(code=code, reason=reason, remedy=remedy, **self.place_of(node))
        self.report.refusals.append(refusal)

    def place_of(self, node: ir.Node) -> dict[str, Any]:
        """The fields of a report's entry that name the node."""
        types = [type_name(element_type(value)) for value in node.inputs if value is not None]
        return {
            "node": self.scopes.path(node),
            "op_type": node.op_type,
            "types": tuple(types if len(types) <= TYPES_SHOWN else dict.fromkeys(types)),
            "source": source_line(node),
        }
