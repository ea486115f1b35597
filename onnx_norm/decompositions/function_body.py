"""Replacing a node with ONNX's own definition of its operator."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import onnx
import onnx_ir as ir

from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.analysis.inference import positional_proto
from onnx_norm.analysis.scopes import subgraphs
from onnx_norm.rewriter.builder import Builder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.opsets.call import Call, defaults
from onnx_norm.rewriter.opsets.translate import emit
from onnx_norm.types.elements import element_type
from onnx_norm.types.signature import Signature, signature


def expansion(
    node: ir.Node, context: Context, opset: int
) -> Callable[[Builder], list[ir.Value | None]] | None:
    """How to build the body that the node has at `opset`, if it has one without control flow."""
    known = signature(node.op_type, opset)
    if known is None or (body := _body(node, known, opset, context)) is None:
        return None
    if any(any(subgraphs(inner)) for inner in body):
        return None
    attributes = {**defaults(known), **Call.of(node).attributes}

    def build(b: Builder) -> list[ir.Value | None]:
        values: dict[ir.Value | None, ir.Value | None] = dict(
            zip(body.inputs, node.inputs, strict=False)
        )
        for inner in body:
            call = Call(
                inner.op_type,
                [*map(values.get, inner.inputs)],
                _resolved(inner, attributes),
                len(inner.outputs),
            )
            values.update(
                zip(inner.outputs, _emit(b, call, body.opset_imports[""], context), strict=True)
            )
        return [values.get(value) for value in body.outputs]

    return build


def _emit(b: Builder, call: Call, source: int, context: Context) -> list[ir.Value]:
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


def _resolved(node: ir.Node, given: Mapping[str, Any]) -> dict[str, Any]:
    found = {
        n: given.get(a.ref_attr_name) if a.ref_attr_name else a.value
        for n, a in node.attributes.items()
    }
    return {name: value for name, value in found.items() if value is not None}


def _body(node: ir.Node, known: Signature, opset: int, context: Context) -> ir.Function | None:
    schema: Any = known.schema  # Its type stubs lack the function bodies.
    typed = schema.context_dependent_function_opset_versions
    if not (versions := [*schema.function_opset_versions, *typed]):
        return None
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in typed:
        call = positional_proto(node)
        call.attribute.extend(
            attribute.default_value
            for name, attribute in schema.attributes.items()
            if attribute.default_value.name and name not in node.attributes
        )
        types = [_type(value, context) for value in node.inputs]
        try:
            data = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), types
            )
        except onnx.shape_inference.InferenceError:
            return None
    else:
        data = schema.get_function_with_opset_version(version)
    if not data:
        return None
    proto = onnx.FunctionProto.FromString(data)
    computed = {name for inner in proto.node for name in inner.output}
    proto.input.extend(name for name in proto.output if name not in computed)  # Omitted results.
    return ir.serde.deserialize_function(proto)


def _type(value: ir.Value | None, context: Context) -> bytes:
    if value is None or (dtype := element_type(value)) is None:
        return b""
    return bytes(
        onnx.helper.make_tensor_type_proto(dtype, context.facts.dims(value)).SerializeToString()
    )
