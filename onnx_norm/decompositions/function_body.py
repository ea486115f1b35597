"""Replacing a node with ONNX's own definition of its operator."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from lowering.common import schemas
from lowering.common.dtypes import element_type
from lowering.common.graphs import label, resolved_attributes, subgraphs
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.opsets.call import Call
from onnx_norm.rewriter.opsets.translate import emit


def expansion(
    node: ir.Node, context: Context, opset: int
) -> Callable[[NodeBuilder], list[ir.Value | None]] | None:
    """Returns what builds the node's function body at `opset`, unless that has control flow."""
    body, attributes = _body(node, context, opset)
    if body is None or any(any(subgraphs(inner)) for inner in body):
        return None

    def build(b: NodeBuilder) -> list[ir.Value | None]:
        values: dict[ir.Value | None, ir.Value | None] = dict(
            zip(body.inputs, node.inputs, strict=False)
        )
        for inner in body:
            call = Call(
                inner.op_type,
                [*map(values.get, inner.inputs)],
                {name: a.value for name, a in resolved_attributes(inner, attributes).items()},
                len(inner.outputs),
            )
            values.update(
                zip(inner.outputs, _emit(b, call, body.opset_imports[""], context), strict=True)
            )
        return [values.get(value) for value in body.outputs]

    return build


def inlined_body(
    node: ir.Node, context: Context
) -> tuple[list[ir.Node], list[ir.Value | None]] | None:
    """Returns a copy of the node's body and its results, if `expansion` cannot build that.

    Such a body has control flow, or an operator that the new opset lacks too. The copy is in the
    model's first opset, with no types, so repair must take it as it takes the model's own nodes.
    """
    body, attributes = _body(node, context, context.source_opset)
    if body is None or all(context.signature(each) and not any(subgraphs(each)) for each in body):
        return None
    editor, stem = context.editor, label(node)
    values: dict[ir.Value | None, ir.Value | None] = dict(
        zip(body.inputs, node.inputs, strict=False)
    )

    def defined(value: ir.Value) -> ir.Value:
        name = value.name and editor.value_names.fresh(f"{stem}/{value.name}")
        values[value] = copy = ir.Value(name=name, type=value.type, shape=value.shape)
        return copy

    def copied_graph(graph: ir.Graph) -> ir.Graph:
        inputs, nodes = [*map(defined, graph.inputs)], [*map(copied, graph)]
        outputs = [y for value in graph.outputs if (y := values[value])]
        return ir.Graph(inputs, outputs, nodes=nodes, name=graph.name)

    def copied(inner: ir.Node) -> ir.Node:
        given = resolved_attributes(inner, attributes)
        given |= {name: ir.AttrGraph(name, copied_graph(g)) for name, g in subgraphs(inner)}
        inputs, outputs = [*map(values.get, inner.inputs)], [*map(defined, inner.outputs)]
        name = editor.node_names.fresh(f"{stem}/{inner.op_type}")
        return ir.Node("", inner.op_type, inputs, given.values(), outputs=outputs, name=name)

    return [*map(copied, body)], [*map(values.get, body.outputs)]


def _body(
    node: ir.Node, context: Context, opset: int
) -> tuple[ir.Function | None, dict[str, ir.Attr]]:
    """Returns the body, and the attributes that it may refer to."""
    attributes = {**schemas.defaults(node.op_type, opset), **node.attributes}
    operands = [
        (dtype, context.facts.dims(x)) if x and (dtype := element_type(x)) else None
        for x in node.inputs
    ]
    return schemas.body(node, opset, attributes, operands), attributes


def _emit(b: NodeBuilder, call: Call, source: int, context: Context) -> list[ir.Value]:
    if call.op_type == "Constant":
        tensor = stored_tensor(ir.node("Constant", [], call.attributes).outputs[0])
        assert tensor is not None
        return [b.constant(tensor.numpy(), tensor.dtype)]
    if isinstance(x := call.operand(0), ir.Value):
        if call.op_type == "CastLike" and (dtype := element_type(call.value(1))):
            return [b.cast(x, dtype)]
        if call.op_type == "Identity":
            return [x]
    return emit(b, call, source, context.opset, context.facts)
