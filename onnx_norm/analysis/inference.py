"""The types and shapes of one node's results, given those of its operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import Array
from onnx_norm.analysis.size_rules import CHECKED, CORRECTIONS, ShapedNode, rank_only
from onnx_norm.types.elements import has_map
from onnx_norm.types.signature import TypeSignature, signature_at

POOLS = ("AveragePool", "LpPool", "MaxPool")
# Before this, inference in ceil mode counts a window that starts past the end. No runtime does.
OPSET_WITH_TRUE_POOL_SIZES = 22
OPSET_WITH_NEGATIVE_AXES = 11
# Before that opset these take no negative axis, though ONNX Runtime counts one from the back.
WITHOUT_NEGATIVE_AXES = frozenset(
    """ArgMax ArgMin Compress Concat Flatten Hardmax LogSoftmax ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Slice
    Softmax Split Squeeze Unsqueeze""".split()  # noqa: SIM905
)
_KNOWN_TYPES = frozenset(DataType)


def result_types(node: ir.Node, signature: TypeSignature) -> list[ir.TypeProtocol | None]:
    """The type of each result, or None where it cannot be told.

    Type variables settle nearly every node at once. ONNX's own inference is slower, and is asked
    only where an attribute or a container decides.
    """
    if node.op_type == "Cast" and (to := node.attributes.get_int("to", 0)) in _KNOWN_TYPES:
        return [ir.TensorType(DataType(to))]
    if node.op_type == "QuantizeLinear" and not node.domain and not any(node.inputs[2:]):
        if (to := node.attributes.get_int("output_dtype")) and to in _KNOWN_TYPES:
            return [ir.TensorType(DataType(to))]
    is_filled = node.op_type in ("Constant", "ConstantOfShape")
    if is_filled and (tensor := node.attributes.get_tensor("value")) is not None:
        return [ir.TensorType(tensor.dtype)]
    types = [_bound_type(node, signature, index) for index in range(len(node.outputs))]
    if None in types and all(value is None or value.type is not None for value in node.inputs):
        inferred = infer(node, signature, [None] * len(node.inputs))
        return [known or found.type for known, found in zip(types, inferred, strict=True)]
    return types


def _bound_type(node: ir.Node, signature: TypeSignature, index: int) -> ir.TypeProtocol | None:
    variable = signature.output_variable(index)
    if signature.inputs and variable not in signature.heterogeneous:
        for position, value in enumerate(node.inputs):
            if value is not None and value.type and signature.input_variable(position) == variable:
                return value.type
    if len(allowed := signature.allowed[variable]) == 1:
        return ir.TensorType(*allowed)
    return None


def infer(
    node: ir.Node,
    signature: TypeSignature,
    shapes: Sequence[ir.Shape | None],
    constants: Mapping[int, Array] | None = None,
) -> list[ir.TypeAndShape]:
    """Returns the results of one node, whose operands have these shapes and, by position, values.

    A size comes only from a rule that was held against real runs. Any other gives just the rank.
    """
    if node.op_type == "Cast" and shapes:  # Until it is legalized, its opset may lack a type.
        return [ir.TypeAndShape(y.type, shapes[0]) for y in node.outputs]
    if node.op_type in POOLS and signature.schema.since_version < OPSET_WITH_TRUE_POOL_SIZES:
        signature = signature_at(node.op_type, OPSET_WITH_TRUE_POOL_SIZES) or signature
    if _has_early_negative_axis(node, signature):
        signature = signature_at(node.op_type, OPSET_WITH_NEGATIVE_AXES) or signature
    found = infer_as_onnx(node, signature, shapes, constants)
    if node.domain or node.op_type not in CHECKED:
        return [ir.TypeAndShape(y.type, rank_only(y.shape)) for y in found]
    if (rule := CORRECTIONS.get(node.op_type)) is None:
        return found

    def inferred_with(
        stored: Mapping[int, Array] | None = None, /, **changed: Any
    ) -> ir.Shape | None:
        return shape_as_onnx(node, signature, shapes, stored or constants, changed)

    operands = ShapedNode(node, shapes, constants or {}, [y.shape for y in found], inferred_with)
    return [*map(ir.TypeAndShape, (y.type for y in found), rule(operands))]


def _has_early_negative_axis(node: ir.Node, signature: TypeSignature) -> bool:
    is_early = signature.schema.since_version < OPSET_WITH_NEGATIVE_AXES
    if not is_early or node.domain or node.op_type not in WITHOUT_NEGATIVE_AXES:
        return False
    axes = node.attributes.get_ints("axes") or [node.attributes.get_int("axis", 0)]
    return min(axes) < 0 and node.op_type != "Slice"  # That has operands in their place by then.


def shape_as_onnx(
    node: ir.Node,
    signature: TypeSignature,
    shapes: Sequence[ir.Shape | None],
    constants: Mapping[int, Array] | None,
    changed: Mapping[str, Any],
) -> ir.Shape | None:
    """Returns ONNX's shape for the first result with other attributes. None removes one."""
    kept = {name: a for name, a in {**node.attributes, **changed}.items() if a is not None}
    form = ir.node(node.op_type, [x and ir.Value(type=x.type) for x in node.inputs], kept)
    return infer_as_onnx(form, signature, shapes, constants)[0].shape


def infer_as_onnx(
    node: ir.Node,
    signature: TypeSignature,
    shapes: Sequence[ir.Shape | None],
    constants: Mapping[int, Array] | None = None,
) -> list[ir.TypeAndShape]:
    """What ONNX's own inference says, right or not."""
    unknown = [ir.TypeAndShape(None, None) for _ in node.outputs]
    operands: dict[str, onnx.TypeProto] = {}
    for index, value in enumerate(node.inputs):
        if value is not None:
            if value.type is None:
                return unknown
            operands[f"in{index}"] = proto = ir.serde.serialize_type(value.type)
            if (shape := shapes[index]) is not None:
                ir.serde.serialize_shape_into(proto, shape)
    data = {f"in{i}": onnx.numpy_helper.from_array(a) for i, a in (constants or {}).items()}
    try:
        found = onnx.shape_inference.infer_node_outputs(
            signature.schema, positional_proto(node), operands, data
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return unknown
    protos = [found.get(f"out{i}", onnx.TypeProto()) for i in range(len(node.outputs))]
    if any(map(has_map, protos)):  # onnx_ir has no such type.
        return unknown
    return [
        ir.TypeAndShape(
            ir.serde.deserialize_type_proto_for_type(proto),
            ir.serde.deserialize_type_proto_for_shape(proto),
        )
        for proto in protos
    ]


def positional_proto(node: ir.Node) -> onnx.NodeProto:
    """The node with its operands named `in0`, `in1`, ... and its results `out0`, ..."""
    return onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        input=["" if value is None else f"in{i}" for i, value in enumerate(node.inputs)],
        output=["" if value.name == "" else f"out{i}" for i, value in enumerate(node.outputs)],
        attribute=[ir.serde.serialize_attribute(a) for a in node.attributes.values()],
    )
