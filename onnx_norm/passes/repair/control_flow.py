"""Types across the edge of a subgraph: If's branches, and the carried values of Loop and Scan."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, INT64, element_type, type_name
from lowering.common.graphs import subgraphs
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Retype, Rewrite, Rule, apply, rewrite_to_fixed_point
from onnx_norm.types.promotion import is_wider, join, promote


def inline_taken_branch(node: ir.Node, context: Context) -> list[ir.Node] | None:
    """Where stated sizes decide an If. The other branch may be invalid for those sizes."""
    condition = next(iter(node.inputs), None)
    if condition is None or not (context.options.dims or context.options.shapes):
        return None
    if (taken := context.facts.constant(condition, 1)) is None:
        return None
    branch = node.attributes.get_graph("then_branch" if taken.any() else "else_branch")
    if branch is None or len(branch.outputs) != len(node.outputs):
        return None
    if (hoisted := context.editor.hoist(branch, node)) is None:
        return None
    moved, results = hoisted
    reason = "replaced by the branch that it takes at these sizes"
    copy = Rewrite(Code.PINNED_DIMENSION, reason, lambda b: [b.op("Identity", y) for y in results])
    return [*moved, *apply(copy, node, context)]


def is_left_to_lowering(error: str, checked: onnx.ModelProto, context: Context) -> bool:
    """Whether the checker objects only to shapes in a branch, which may never be taken.

    Lowering checks shapes itself, and makes such a branch stop the run.
    """
    if not context.options.backend or "(op_type:If" not in error:
        return False
    shapeless = copy.deepcopy(checked)
    _clear_shapes(shapeless.graph)
    try:
        onnx.shape_inference.infer_shapes(shapeless, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def _clear_shapes(graph: onnx.GraphProto) -> None:
    for value in (*graph.input, *graph.value_info, *graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        _clear_shapes(attribute.g)


@dataclass(frozen=True)
class ControlFlow:
    """The repair of one node with subgraphs. `meant` has its results' declared types."""

    node: ir.Node
    context: Context
    meant: Mapping[int, DataType]
    repair_graph: Callable[[ir.Graph], None]
    rules: Sequence[Rule]

    def repair(self) -> None:
        """Repair the subgraphs, make them agree, and type the node's results."""
        node, graphs = self.node, dict(subgraphs(self.node))
        for name, graph in graphs.items():
            self.context.scopes.enter(graph, node, name)
        if node.op_type in ("Loop", "Scan") and "body" in graphs:
            self._iteration(graphs["body"])
            return
        for graph in graphs.values():
            self.repair_graph(graph)
        if node.op_type == "If":
            self._branches(list(graphs.values()))
        elif node.op_type == "SequenceMap" and "body" in graphs:
            for value, element in zip(node.outputs, graphs["body"].outputs, strict=False):
                value.type = ir.SequenceType(element.type) if element.type else value.type

    def _branches(self, branches: list[ir.Graph]) -> None:
        self._cast_operands({0: BOOL})
        count = min(len(branch.outputs) for branch in branches)
        for index, value in enumerate(self.node.outputs[:count]):
            types = [dtype for branch in branches if (dtype := element_type(branch.outputs[index]))]
            if types and (common := self.meant.get(index) or self._join(types)):
                for branch in branches:
                    self._cast_output(branch, index, common, "both branches give")
            results = (branch.outputs[index].type for branch in branches)
            value.type = next(filter(None, results), value.type)

    def _iteration(self, body: ir.Graph) -> None:
        node, is_loop = self.node, self.node.op_type == "Loop"
        # Where the carried values start among the operands, the body's inputs and its outputs.
        operand, formal, result = (2, 2, 1) if is_loop else (int(self.context.opset < 9), 0, 0)
        carried = len(node.inputs) - operand - node.attributes.get_int("num_scan_inputs", 0)
        carried = min(carried, len(body.inputs) - formal, len(body.outputs) - result)
        if is_loop:
            self._cast_operands({0: INT64, 1: BOOL})
            for value, dtype in zip(body.inputs, (INT64, BOOL), strict=False):
                self._retype_formal(value, ir.TensorType(dtype))
                if value.shape is None:
                    value.shape = ir.Shape([])  # ONNX Runtime needs to be told.

        def carried_types() -> dict[int, DataType]:
            found = {
                i: self._carried_type(
                    i, node.inputs[operand + i], body.inputs[formal + i], body.outputs[result + i]
                )
                for i in range(carried)
            }
            return {i: dtype for i, dtype in found.items() if dtype}

        # The body may turn out to widen what it carries, and must then be repaired for that.
        types = None
        while (found := carried_types()) != types and node not in self.context.refused:
            types = found
            self._cast_operands({operand + i: dtype for i, dtype in types.items()})
            for value, actual in zip(body.inputs[formal:], node.inputs[operand:], strict=False):
                if actual is not None and actual.type is not None:
                    self._retype_formal(value, actual.type)
            self.repair_graph(body)
        for i, dtype in found.items():
            self._cast_output(body, result + i, dtype, "a carried value is")
        if is_loop and body.outputs:
            self._cast_output(body, 0, BOOL, "its condition is")
        for value, given in zip(node.outputs, body.outputs[result:], strict=False):
            value.type = given.type or value.type

    def _carried_type(self, index: int, first: ir.Value | None, *ends: ir.Value) -> DataType | None:
        if (initial := element_type(first)) is None:
            return None
        inside = [dtype for value in ends if (dtype := element_type(value))]
        is_weak = set(inside) - {initial} and self.context.facts.scalar(first) is not None
        common = (promote(inside, [initial]) if is_weak else None) or self._join([initial, *inside])
        meant = self.meant.get(index)
        return meant if meant and common and is_wider(meant, common) else common

    def _join(self, types: list[DataType]) -> DataType | None:
        common = join(types)
        if common is None and self.node not in self.context.refused:
            names = " and ".join(dict.fromkeys(map(type_name, types)))
            reason = f"one value is both {names}, which have no common type"
            self.context.refuse(
                self.node, Code.AMBIGUOUS, reason, "Cast it to the type that you mean."
            )
        return common

    def _cast_operands(self, wanted: Mapping[int, DataType]) -> None:
        inputs = self.node.inputs
        for index, dtype in wanted.items():
            if index < len(inputs) and element_type(inputs[index]) not in (None, dtype):
                reason = f"operand {index} is cast to {type_name(dtype)}"
                apply(Retype(Code.CONTROL_FLOW, reason, {index: dtype}), self.node, self.context)

    def _cast_output(self, graph: ir.Graph, index: int, dtype: DataType, subject: str) -> None:
        if element_type(graph.outputs[index]) not in (None, dtype):
            reason = f"{subject} {type_name(dtype)}"
            self.context.changed(self.node, Code.CONTROL_FLOW, reason)
            self.context.editor.cast_output(graph, index, dtype, f"{Code.CONTROL_FLOW}: {reason}")
            rewrite_to_fixed_point(graph[-1], self.context, self.rules)

    def _retype_formal(self, value: ir.Value, given: ir.TypeProtocol) -> None:
        if value.type is None or (element_type(value) and isinstance(given, ir.TensorType)):
            if value.type is not None and value.dtype != given.dtype:
                reason = f"the body's input '{value.name}' is {type_name(given.dtype)}"
                self.context.changed(self.node, Code.CONTROL_FLOW, reason)
                self.context.editor.touch(self.node.graph)
            value.type = given
