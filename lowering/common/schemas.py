"""What ONNX's schemas say about an operator: its defaults, and its body if it is a function."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import DataType

# Before it, operators broadcast in another way.
FIRST_OPSET = 7


@functools.cache
def history() -> Mapping[str, Sequence[onnx.defs.OpSchema]]:
    """Each standard operator's schemas, oldest first."""
    found: dict[str, list[onnx.defs.OpSchema]] = {}
    for each in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if not each.domain:
            found.setdefault(each.name, []).append(each)
    return found


@functools.cache
def schema(op_type: str, opset: int, domain: str = "") -> Any:
    """An `OpSchema`, whose type stubs lack the function bodies; None for an unknown operator."""
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


@functools.cache
def defaults(op_type: str, opset: int, domain: str = "") -> Mapping[str, ir.Attr]:
    """The attributes that have a default."""
    found = schema(op_type, opset, domain)
    return {
        name: ir.serde.deserialize_attribute(attribute.default_value)
        for name, attribute in (found.attributes if found else {}).items()
        if attribute.default_value.name
    }


@functools.cache
def operand_typing_result(op_type: str, opset: int, result: int) -> int | None:
    """The position of an operand whose type this result has."""
    found = schema(op_type, opset)
    assert found is not None
    variable = found.outputs[min(result, len(found.outputs) - 1)].type_str
    return next((i for i, formal in enumerate(found.inputs) if formal.type_str == variable), None)


@functools.cache
def standard_operators() -> frozenset[str]:
    return frozenset(history())


def takes_ranks(
    node: ir.Node,
    opset: int,
    attributes: Mapping[str, ir.Attr],
    operands: Sequence[tuple[DataType, int] | None],
) -> bool:
    """Whether ONNX's inference accepts operands of these types and ranks."""
    if node.op_type == "Resize":  # Its inference takes a list of unknown length for an empty one.
        return True
    types = {
        f"in{i}": onnx.helper.make_tensor_type_proto(operand[0], [None] * operand[1])
        for i, operand in enumerate(operands)
        if operand
    }
    call = _call(node, attributes, operands)
    try:
        onnx.shape_inference.infer_node_outputs(schema(node.op_type, opset), call, types)
    except onnx.shape_inference.InferenceError:
        return False
    except onnx.checker.ValidationError:  # Of types or attributes, which the rule judges.
        pass
    return True


def _call(
    node: ir.Node, attributes: Mapping[str, ir.Attr], operands: Sequence[object]
) -> onnx.NodeProto:
    return onnx.NodeProto(
        op_type=node.op_type,
        input=["" if operand is None else f"in{i}" for i, operand in enumerate(operands)],
        output=[f"out{i}" if value.name else "" for i, value in enumerate(node.outputs)],
        attribute=map(ir.serde.serialize_attribute, attributes.values()),
    )


def has_body(op_type: str, opset: int) -> bool:
    found = schema(op_type, opset)
    return found is not None and bool(_body_versions(found))


def body(
    node: ir.Node,
    opset: int,
    attributes: Mapping[str, ir.Attr],
    operands: Sequence[tuple[DataType, Sequence[int | None] | None] | None],
) -> ir.Function | None:
    """The operator as a function of simpler ones, for operands of these types and shapes."""
    if not has_body(node.op_type, opset):
        return None
    call = _call(node, attributes, operands)
    types = tuple(
        onnx.helper.make_tensor_type_proto(*operand).SerializeToString() if operand else b""
        for operand in operands
    )
    return _body(node.op_type, opset, call.SerializeToString(), types)


@functools.lru_cache(maxsize=256)
def _body(op_type: str, opset: int, call: bytes, types: tuple[bytes, ...]) -> ir.Function | None:
    found = schema(op_type, opset)
    assert found is not None
    # A body is written for one opset, and is as good in any model once it is read as that.
    versions = _body_versions(found)
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in found.context_dependent_function_opset_versions:
        try:
            data = found.get_context_dependent_function_with_opset_version(version, call, [*types])
        except onnx.shape_inference.InferenceError:
            return None
    else:
        data = found.get_function_with_opset_version(version)
    if not data:
        return None
    function = onnx.FunctionProto.FromString(data)
    # A body does not compute the results that its node omits. As inputs, they are simply absent.
    computed = {name for node in function.node for name in node.output}
    function.input.extend(name for name in function.output if name not in computed)
    return ir.serde.deserialize_function(function)


def _body_versions(found: Any) -> list[int]:
    return [*found.function_opset_versions, *found.context_dependent_function_opset_versions]
