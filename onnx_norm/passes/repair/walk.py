"""Give every value its true type, and make every node valid on the way.

One walk does both, since a repair changes the types that later nodes see.
"""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, element_type, type_name
from lowering.common.graphs import subgraphs
from onnx_norm.passes.repair import declared
from onnx_norm.passes.repair.attributes import mend_attributes
from onnx_norm.passes.repair.booleans import bool_arithmetic
from onnx_norm.passes.repair.cast_like import cast_like
from onnx_norm.passes.repair.control_flow import ControlFlow, inline_taken_branch
from onnx_norm.passes.repair.convert_opset import convert_node, inline_newer_operator
from onnx_norm.passes.repair.default_types import state_result_type
from onnx_norm.passes.repair.domains import is_foreign, repair_foreign
from onnx_norm.passes.repair.functions import body_for, is_call
from onnx_norm.passes.repair.half_products import StrayFloats
from onnx_norm.passes.repair.inserts import (
    conform_sequences,
    enter_sequences,
    join_sequences,
    sequence_element,
)
from onnx_norm.passes.repair.normalizations import deprecated_group_norm, float_epsilon
from onnx_norm.passes.repair.operand_types import (
    auxiliary_operands,
    floored_remainder,
    illegal_type,
    real_signal,
    unbound_axis,
)
from onnx_norm.passes.repair.promotion import promotion
from onnx_norm.passes.repair.range_bounds import vector_bounds
from onnx_norm.passes.repair.shapes import correct_shapes_after
from onnx_norm.report import Change, Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Rule, apply, rewrite_to_fixed_point
from onnx_norm.types.domains import ML

# Later passes apply these too, to the nodes that they make.
REPAIR_RULES: tuple[Rule, ...] = (
    cast_like,
    bool_arithmetic,
    auxiliary_operands,
    promotion,
    sequence_element,
    illegal_type,
    float_epsilon,
    floored_remainder,
    real_signal,
    unbound_axis,
    vector_bounds,
)
# Whether these are valid depends on more than their types.
_CHECKED_EACH_TIME = frozenset({"Mod", "Pad", "Range", "STFT", "SplitToSequence"})


def repair(context: Context) -> None:
    walk, graph = _Walk(context), context.model.graph
    types = [value.type for value in graph.outputs]
    walk.graph(graph)
    conform_sequences(types, context)
    if walk.from_classical:  # Their converters often declare other sizes than the operators give.
        correct_shapes_after(walk.from_classical, context, any_batch=True)


class _Walk:
    """The walk over the main graph, its subgraphs, and the local functions that it calls."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._stray = StrayFloats(context)
        # The nodes that operators of ai.onnx.ml were expanded into.
        self.from_classical: list[ir.Node] = []
        # The results' types, for each operator and operand types that needed nothing.
        self._sound: dict[object, list[ir.TypeProtocol | None]] = {}

    def graph(self, graph: ir.Graph) -> None:
        """Repair a graph.

        An output that is declared wider than its node gives is computed wider. Only the main
        graph's, and PyTorch's annotations, can force a narrower type: others are more likely stale.
        """
        context = self.context
        context.graphs[graph] = None
        for value in graph.initializers.values():
            self._stored_type(graph, value)
        types = declared.stated_types(graph)
        meant = {declared.origin(value): dtype for value, dtype in types.items()} | types
        # An edit can put another value in an output's place, or in an operand's.
        places = {
            v: i for i, v in enumerate(graph.outputs) if v in types and graph is context.model.graph
        }
        for node in list(graph):
            if node.attributes:
                mend_attributes(node, context)
            results = node.outputs
            is_as_meant = all(meant.get(v) in (None, element_type(v)) for v in results)
            operands, is_meant = node.inputs, any(meant.get(v) == FLOAT for v in results)
            if not is_meant and (decision := self._stray.narrowing(node)):
                apply(decision, node, context)
            if is_as_meant and self._is_like_a_sound_node(node):
                self._stray.follow(node, operands, is_meant)
                continue
            readers = {
                v: next(iter(v.uses()))
                for v in results
                if v in types and declared.is_from_torch(node) and v.uses()
            }
            self._node(node, {i: meant[v] for i, v in enumerate(results) if v in meant})
            self._stray.follow(node, operands, is_meant)
            for value in results:
                if value in places:
                    self._conform(graph.outputs[places[value]], types[value])
                elif (use := readers.get(value)) and (successor := use.node.inputs[use.idx]):
                    self._conform(successor, types[value])

    def _is_like_a_sound_node(self, node: ir.Node) -> bool:
        """Most nodes repeat an earlier one's types. Those only need their results typed."""
        types = self._sound.get(_kind(node))
        if types is None:
            return False
        pairs = list(zip(node.outputs, types, strict=True))
        if any(value.type is not None and value.type != kind for value, kind in pairs):
            return False
        for value, kind in pairs:
            value.type = value.type or kind
        return True

    def _node(self, node: ir.Node, meant: Mapping[int, DataType]) -> None:
        context = self.context
        annotated = [(value, value.type) for value in node.outputs]
        changes = len(context.report.changes)
        state_result_type(node, context, meant)
        if is_call(node, context.model):
            self._call(node, meant)
        elif (parts := self._parts(node)) is not None:
            for part in parts:
                mend_attributes(part, context)
                self._node(part, {})
            return
        elif (successors := self._converted(node)) is not None:
            for successor in successors:
                self._operator(successor, meant if successor is successors[-1] else {})
        elif not node.domain and node.attributes and any(subgraphs(node)):
            enter_sequences(node, context)
            ControlFlow(
                node, context, self._binding(node, meant), self.graph, REPAIR_RULES
            ).repair()
            join_sequences(node, context)
        elif not node.domain and context.signature(node) is not None:
            self._operator(node, meant)
        is_repaired = len(context.report.changes) > changes or node in context.refused
        for value, before in annotated:
            if before is not None and before != value.type and not is_repaired:
                self._note_stale(node, value, before)
        if node.domain and any(value.type is None and value.uses() for value in node.outputs):
            reason = "its result has no declared type, so the nodes that read it are not checked"
            context.warn(node, Code.UNKNOWN_TYPE, reason, "Add the result's type to value_info.")

    def _parts(self, node: ir.Node) -> list[ir.Node] | None:
        """The nodes that take this one's place, and that the walk has yet to see."""
        if node.op_type == "GroupNormalization" and not node.domain:
            decision = deprecated_group_norm(node, self.context)
            return None if decision is None else apply(decision, node, self.context)
        if not is_foreign(node, self.context):
            inline = inline_taken_branch if node.op_type == "If" else inline_newer_operator
            return inline(node, self.context)
        parts = repair_foreign(node, self.context)
        if node.domain == ML:
            self.from_classical += parts or ()
        return parts

    def _converted(self, node: ir.Node) -> list[ir.Node] | None:
        """The nodes that take this one's place, if its opset cannot stay."""
        context = self.context
        if context.opset == context.source_opset or node in context.editor.inserted:
            return None
        context.editor.touch(node.graph)
        decision = convert_node(node, context)
        return None if decision is None else apply(decision, node, context)

    def _operator(self, node: ir.Node, meant: Mapping[int, DataType]) -> None:
        context = self.context
        context.editor.infer(node)
        for index, dtype in meant.items():
            if decision := declared.widen_operands(node, context, index, dtype):
                apply(decision, node, context)
                break
        edits = context.editor.count
        rewrite_to_fixed_point(node, context, REPAIR_RULES)
        if (
            context.editor.count == edits
            and node not in context.refused
            and _types_decide(node, context)
        ):
            self._sound[_kind(node)] = [value.type for value in node.outputs]

    def _binding(self, node: ir.Node, meant: Mapping[int, DataType]) -> Mapping[int, DataType]:
        """The declared types that may also narrow: those of the main graph's outputs."""
        return meant if node.graph is self.context.model.graph else {}

    def _call(self, node: ir.Node, meant: Mapping[int, DataType]) -> None:
        body, is_new = body_for(node, meant, self.context)
        if body is None:
            return
        if is_new:
            self.graph(body)
        for value, result in zip(node.outputs, body.outputs, strict=False):
            value.type = result.type or value.type

    def _conform(self, value: ir.Value, dtype: DataType) -> None:
        node = value.producer()
        given = element_type(value)
        if node is not None and given not in (None, dtype) and node not in self.context.refused:
            reason = f"its {type_name(given)} result is cast to the declared {type_name(dtype)}"
            self.context.changed(node, Code.DECLARED_OUTPUT, reason)
            cast = self.context.editor.cast_result(
                value, dtype, f"{Code.DECLARED_OUTPUT}: {reason}"
            )
            rewrite_to_fixed_point(cast, self.context, REPAIR_RULES)

    def _stored_type(self, graph: ir.Graph, value: ir.Value) -> None:
        """An initializer has its tensor's type, unless callers know it by another."""
        tensor, annotated = value.const_value, element_type(value)
        if tensor is None or annotated == tensor.dtype:
            return
        editor, stored = self.context.editor, type_name(tensor.dtype)
        if annotated and (value.is_graph_input() or value.is_graph_output()):
            editor.convert_stored(value, annotated)
            reason = f"'{value.name}' was stored as {stored}, and is now as declared"
        else:
            value.type = ir.TensorType(tensor.dtype)
            reason = f"'{value.name}' is stored as {stored}, not as annotated"
        if annotated:
            self.context.report.changes.append(Change(code=Code.STALE_ANNOTATION, reason=reason))
            editor.touch(graph)

    def _note_stale(self, node: ir.Node, value: ir.Value, before: ir.TypeProtocol) -> None:
        # A function's outputs have the caller's declared types, and the main graph's are cast.
        graph = node.graph
        is_root = graph is not None and self.context.scopes.root(graph) is graph
        if not (value.is_graph_output() and is_root) and not declared.is_from_torch(node):
            now = type_name(value.dtype)
            reason = f"its result is {now}, and was annotated as {type_name(before.dtype)}"
            self.context.changed(node, Code.STALE_ANNOTATION, reason)
            self.context.editor.touch(node.graph)


def _kind(node: ir.Node) -> object:
    return (
        node.op_type,
        node.domain,
        len(node.outputs),
        *[v and (element_type(v) or 0) for v in node.inputs],
    )


def _types_decide(node: ir.Node, context: Context) -> bool:
    """Whether the operands' types alone decide the results', and whether the node is valid."""
    signature = context.signature(node)
    if (
        signature is None
        or node.op_type in _CHECKED_EACH_TIME
        or context.opset != context.source_opset
    ):
        return False
    if not all(map(element_type, (*filter(None, node.inputs), *node.outputs))):
        return False
    bound = signature.operands(node)
    variables = map(signature.output_variable, range(len(node.outputs)))
    return all(variable in bound or len(signature.allowed[variable]) == 1 for variable in variables)
