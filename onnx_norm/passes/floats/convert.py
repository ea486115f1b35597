"""`--floats`: give each node its type, and cast only where two types meet."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOATS, element_type, finite_range
from lowering.common.graphs import subgraphs
from onnx_norm.analysis.dataflow import reads_elements
from onnx_norm.analysis.facts import TRAINED
from onnx_norm.files.converted import ConvertedTensor
from onnx_norm.files.preserve import SparseTensor
from onnx_norm.passes.floats.choice import MARK, Choice, float_name, floats_in
from onnx_norm.passes.floats.stored import held_tensor, stored_floats
from onnx_norm.report import Change, Code, Grade, Refusal, Warning
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.types.elements import holds

_RESULT_TYPES = ("to", "dtype", "output_dtype", "output_datatype")
_INNER_TYPES = ("precision", "softmax_precision", "stash_type")


def convert_floats(context: Context) -> None:
    if (goal := context.options.floats) is not None:
        _Conversion(context, goal).run()


def mark_other_floats(context: Context) -> None:
    """A second run leaves these alone, so it cannot undo what the target needed."""
    if (goal := context.options.floats) is None:
        return
    for node in (node for graph in context.graphs for node in graph):
        if node.op_type != "Constant" and set(floats_in(node)) - {goal}:
            node.metadata_props.setdefault(MARK, float_name(goal))


class _Conversion:
    def __init__(self, context: Context, goal: DataType) -> None:
        self._context, self._editor, self._goal = context, context.editor, goal
        self._choice = Choice(context, goal)
        self._why = f"{Code.FLOATS}: the model computes in {float_name(goal)}"
        # The plan, made before any type changes: operands by position, and graphs' outputs.
        self._operands: dict[ir.Node, dict[int, DataType]] = {}
        self._outputs: dict[ir.Graph, dict[int, DataType]] = {}
        # For each change of type that was made anywhere, the nodes that it was made in.
        self._nodes = Counter[tuple[DataType, DataType]]()

    def run(self) -> None:
        main = self._context.model.graph
        self._outputs[main] = self._interface("output", main.outputs)
        inputs = self._interface("input", main.inputs)
        self._plan(main)
        self._convert_stored()
        for index, dtype in inputs.items():
            if (value := main.inputs[index]).dtype != dtype and not self._is_weight(value):
                self._retype(value, dtype)
        self._graph(main)
        self._report()

    def _interface(self, side: str, values: Sequence[ir.Value]) -> dict[int, DataType]:
        report, types = self._context.report, {}
        for index, value in enumerate(values):
            if (old := element_type(value)) is None or old not in FLOATS:
                continue
            types[index] = old
            follows = "floats" in self._context.options.interface and old != self._goal
            if not follows or (side == "input" and self._is_weight(value)):
                continue
            if self._choice.does_not_fit(value):
                reason = (
                    f"{side} '{value.name}' stays {float_name(old)}, as its values would not fit"
                )
                report.warnings.append(Warning(code=Code.FLOATS, reason=reason))
            else:
                types[index] = self._goal
                self._nodes[old, self._goal] += 0
                reason = f"{side} '{value.name}' is now {float_name(self._goal)}"
                grade = Grade.EXACT if holds(self._goal, old) else Grade.LOSSY
                report.changes.append(Change(code=Code.INTERFACE, reason=reason, grade=grade))
        return types

    def _plan(self, graph: ir.Graph) -> None:
        for node in graph:
            if node.op_type != "Constant" and not self._choice.is_bypassed(node):
                self._operands[node] = self._choice.operand_types(node)
            for _, body in subgraphs(node):
                self._outputs[body] = {
                    index: self._choice.type_in(node, dtype)
                    for index, value in enumerate(body.outputs)
                    if (dtype := element_type(value)) is not None and dtype in FLOATS
                }
                self._plan(body)

    def _convert_stored(self) -> None:
        """A weight is stored once, in the widest type in which it is read."""
        readers: dict[ir.Value, set[DataType]] = defaultdict(set)
        for node, types in self._operands.items():
            for index, dtype in types.items():
                readers[self._source(node.inputs[index])].add(dtype)
        for graph, types in self._outputs.items():
            for index, dtype in types.items():
                readers[self._source(graph.outputs[index])].add(dtype)
        for value, tensor in list(stored_floats(self._context)):
            if (fill := value.producer()) is not None and fill.op_type == "ConstantOfShape":
                dtype = self._choice.type_in(fill, tensor.dtype)
            elif self._is_weight(value) and not isinstance(tensor, SparseTensor):
                wanted = readers.get(value) or {self._goal}
                dtype = max(wanted, key=lambda each: (each.bitwidth, each == tensor.dtype))
            else:
                continue
            self._store(value, tensor, dtype)

    def _store(self, value: ir.Value, tensor: ir.TensorProtocol, dtype: DataType) -> None:
        report, limit = self._context.report, self._choice.limit(value)
        if limit < math.inf:
            reason = f"the mask or bound '{value.name}' is cut to {limit:g}, to stay finite"
            report.changes.append(Change(code=Code.FLOATS, reason=reason, grade=Grade.LOSSY))
        elif dtype == tensor.dtype:
            return
        elif self._choice.peaks.get(value, 0) > finite_range(dtype)[1] and value.uses():
            reason = f"the constant '{value.name}' is too large for {float_name(dtype)}"
            remedy = "Scale it in the model, or leave out --floats."
            report.refusals.append(Refusal(code=Code.FLOATS, reason=reason, remedy=remedy))
        self._nodes[tensor.dtype, dtype if dtype != tensor.dtype else self._goal] += 0
        converted = ConvertedTensor(tensor, dtype, limit)
        if (node := value.producer()) is None:
            value.const_value = converted
        else:
            node.attributes.clear()
            node.attributes["value"] = ir.AttrTensor("value", converted)
        self._retype(value, dtype)

    def _is_weight(self, value: ir.Value) -> bool:
        """As opposed to an input with a default, or a weight that the caller will supply."""
        if held_tensor(value) is None or TRAINED in value.meta:
            return False
        return not value.is_graph_input() or self._editor.is_listed_weight(value)

    def _graph(self, graph: ir.Graph) -> None:
        for node in list(graph):
            if node in self._operands:
                self._node(node)
            elif self._choice.is_bypassed(node):
                self._editor.release(node.outputs[0])
        for index, dtype in self._outputs[graph].items():
            cast = (value := graph.outputs[index]).producer()
            if cast is not None and self._choice.is_bypassed(cast):
                if (source := self._source(value)) is not cast.inputs[0]:
                    self._editor.set_operand(cast, 0, source)
            if element_type(value) != dtype:
                if cast is not None and self._choice.is_bypassed(cast) and cast.graph is graph:
                    cast.attributes["to"] = ir.AttrInt64("to", dtype)
                    self._retype(value, dtype)
                else:
                    self._editor.cast_output(graph, index, dtype, self._why)

    def _node(self, node: ir.Node) -> None:
        choice, editor = self._choice, self._editor
        before = choice.floats[node]
        for index, value in enumerate(node.inputs):
            if value is not None and element_type(value) in FLOATS:
                dtype = self._operands[node].get(index)
                if (operand := self._operand(node, value, dtype)) is not value:
                    editor.set_operand(node, index, operand)
        self._set_type_attributes(node)
        for _, body in subgraphs(node):
            for value in body.inputs:
                self._follow(node, value)
            self._graph(body)
        for value in node.outputs:
            self._context.facts.forget(value)
            if any(subgraphs(node)):
                self._follow(node, value)
        if before and not any(subgraphs(node)) and not choice.is_fixed(node):
            editor.infer(node)
        pairs = zip(before, floats_in(node), strict=True)
        self._nodes.update(
            {(old, new) for old, new in pairs if old != new and reads_elements(node)}
        )
        if (reason := choice.reason(node)) and set(floats_in(node)) - {self._goal}:
            node.metadata_props[MARK] = f"{float_name(self._goal)}: not here, because {reason}"
            kept = max(floats_in(node), key=lambda dtype: dtype != self._goal)
            self._context.warn(node, Code.FLOATS, f"stays in {float_name(kept)}, because {reason}")

    def _operand(self, node: ir.Node, value: ir.Value, dtype: DataType | None) -> ir.Value:
        """With no `dtype`, any will do."""
        source, cast = self._source(value), value.producer()
        if dtype is None:
            return value if value.dtype == self._goal != source.dtype else source
        if source.dtype == dtype:
            return source
        if value.dtype == dtype and cast is not None and cast.inputs[0] is source:
            return value
        return NodeBuilder(self._editor, node, self._why).cast(source, dtype)

    def _source(self, value: ir.Value | None) -> ir.Value:
        """The value before the model's own casts between floats."""
        while value is not None and (node := value.producer()) and self._choice.is_bypassed(node):
            value = node.inputs[0]
        assert value is not None
        return value

    def _set_type_attributes(self, node: ir.Node) -> None:
        if self._choice.is_fixed(node):
            return
        for name in node.attributes.keys() & {*_RESULT_TYPES, *_INNER_TYPES}:
            if (old := node.attributes[name].value) in FLOATS:
                new = FLOAT if name in _INNER_TYPES else self._choice.type_in(node, DataType(old))
                if new != old and (old != self._goal or name in _RESULT_TYPES):
                    node.attributes[name] = ir.AttrInt64(name, new)
                    self._nodes[DataType(old), new] += 0
                    self._editor.touch(node.graph)

    def _follow(self, node: ir.Node, value: ir.Value) -> None:
        """For a value that crosses the edge of one of the node's subgraphs."""
        if value.type is not None and value.type.dtype in FLOATS:
            self._retype(value, self._choice.type_in(node, value.type.dtype))

    def _retype(self, value: ir.Value, dtype: DataType) -> None:
        assert value.type is not None
        if value.const_value is not None and value.const_value.dtype != dtype:
            value.const_value = ConvertedTensor(value.const_value, dtype)
        self._context.facts.forget(value)
        value.type = _with_elements(value.type, dtype)
        self._editor.touch(value.graph)

    def _report(self) -> None:
        report, allowed = self._context.report, "precision" in self._context.options.allow
        for (old, new), count in self._nodes.items():
            what = f"{float_name(old)} as {float_name(new)}"
            if not holds(new, old) and not allowed:
                reason = f"results can change if the model computes {what}"
                remedy = "Pass --allow precision to accept that."
                report.refusals.append(Refusal(code=Code.FLOATS, reason=reason, remedy=remedy))
            else:
                where = f", in {count} node{'s' * (count > 1)}" if count else ""
                grade = Grade.ROUNDING if holds(new, old) else Grade.LOSSY
                reason = f"it computes and stores {what}{where}"
                report.changes.append(Change(code=Code.FLOATS, reason=reason, grade=grade))


def _with_elements(kind: ir.TypeProtocol, dtype: DataType) -> ir.TypeProtocol:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        return type(kind)(_with_elements(kind.elem_type, dtype), denotation=kind.denotation)
    return ir.TensorType(dtype, denotation=kind.denotation)
