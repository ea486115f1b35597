"""Constants that cross the edge of a subgraph."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.graphs import defined_values, subgraphs
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS, stored_tensor
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context


def read_empty_weights(node: ir.Node, context: Context) -> None:
    """Puts an Identity after each that a subgraph takes or gives, for their own rule to find."""
    editor, why = context.editor, f"{Code.TARGET_FORM}: it reads an empty weight"
    for index, x in enumerate(node.inputs):
        if _is_empty(x):
            editor.set_operand(node, index, NodeBuilder(editor, node, why).op("Identity", x))
    for _, graph in subgraphs(node):
        if any(map(_is_empty, graph.outputs)):
            with editor.new_outputs(graph, why) as (_, outputs):
                outputs.extend(graph.outputs)


def _is_empty(value: ir.Value | None) -> bool:
    return value is not None and (tensor := stored_tensor(value)) is not None and not tensor.size


def copy_shared_constants(node: ir.Node, context: Context) -> None:
    """Gives a subgraph its own copy of each outer constant that the CPU may read elsewhere."""
    reason = f"a constant is copied, because {context.target.name} keeps it on one device only"
    for _, graph in subgraphs(node):
        own = set(defined_values(graph))
        for value in dict.fromkeys(x for inner in graph for x in inner.inputs):
            if value is None or value in own or not context.facts.is_constant(value):
                continue
            if (tensor := _if_shared(value, graph, context)) is None:
                continue
            b = NodeBuilder(context.editor, graph[0], f"{Code.TARGET_FORM}: {reason}")
            copy = b.op("Constant", value=tensor)
            for reader, index in list(value.uses()):
                if reader.graph is graph:
                    context.editor.set_operand(reader, index, copy)
            context.changed(node, Code.TARGET_FORM, reason)


def _if_shared(value: ir.Value, graph: ir.Graph, context: Context) -> ir.TensorProtocol | None:
    """A small constant may be part of arithmetic on shapes, which stays on the CPU."""
    others = [reader for reader in value.consumers() if reader.graph is not graph]
    if not others and not value.is_graph_output():
        return None
    array = context.facts.constant(value, MAX_SHAPE_ELEMENTS)
    if array is None and any(_may_fall_back(reader, context) for reader in others):
        tensor = stored_tensor(value)
        array = context.facts.constant(value) if tensor is None else tensor.numpy()
    return None if array is None else ir.tensor(array, value.dtype)


def _may_fall_back(node: ir.Node, context: Context) -> bool:
    if node.domain or context.signature(node) is None:
        return True
    verdict = context.target.check(context.use_of(node))
    return not verdict.runs or bool(verdict.row.fallback)
