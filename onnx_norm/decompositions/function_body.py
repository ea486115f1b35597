"""Replacing a node with ONNX's own definition of its operator."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from lowering.common import schemas
from lowering.common.dtypes import element_type
from lowering.common.graphs import resolved_attributes, subgraphs
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.opsets.call import Call
from onnx_norm.rewriter.opsets.translate import emit


def expansion(
    node: ir.Node, context: Context, opset: int
) -> Callable[[NodeBuilder], list[ir.Value | None]] | None:
    """Returns what builds the node's function body at `opset`, unless that has control flow."""
    attributes = {**schemas.defaults(node.op_type, opset), **node.attributes}
    operands = [
        (dtype, context.facts.dims(x)) if x and (dtype := element_type(x)) else None
        for x in node.inputs
    ]
    body = schemas.body(node, opset, attributes, operands)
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
