"""Nodes that leave their result's type to a default, in a model that says it has another.

A cast of the result would come too late: QuantizeLinear's uint8 has already made -128 into 0.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOATS, FLOATS_16, UINT8, element_type, type_name
from onnx_norm.analysis.flow import heirs
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Refuse, Retype, apply
from onnx_norm.types.elements import holds
from onnx_norm.types.semantics import Semantics, semantics
from onnx_norm.types.signature import TypeSignature, signature_at

# The attribute that states the type. Those that are left out lose nothing to their default, as
# EyeLike, Bernoulli, Multinomial and ConstantOfShape, or define it, as LayerNormalization.
ATTRIBUTES = {
    "BlackmanWindow": "output_datatype",
    "DequantizePacked": "output_dtype",
    "HammingWindow": "output_datatype",
    "HannWindow": "output_datatype",
    "MelWeightMatrix": "output_datatype",
    "Pack": "output_type",
    "QuantizeLinear": "output_dtype",
    "RandomNormal": "dtype",
    "RandomNormalLike": "dtype",
    "RandomUniform": "dtype",
    "RandomUniformLike": "dtype",
    "SequenceEmpty": "dtype",
}
# Here the type of one operand is the default, if nothing else states the type.
FOLLOWERS = {"DequantizeLinear": 1, "LinearAttention": 0}


def state_result_type(node: ir.Node, context: Context, meant: Mapping[int, DataType]) -> None:
    """Runs before the node is typed or changes opset, while its results have their annotations."""
    if node.domain or (node.op_type not in ATTRIBUTES and node.op_type not in FOLLOWERS):
        return
    signature = signature_at(node.op_type, context.source_opset)
    if signature is None or not node.outputs:
        return
    if node.op_type in FOLLOWERS:
        _widen_operands(node, signature, context, meant)
    elif node.op_type == "SequenceEmpty":
        _state_elements(node, signature, context)
    elif node.attributes.get_int(ATTRIBUTES[node.op_type]):
        return
    elif node.op_type in ("Pack", "QuantizeLinear"):
        _state_encoding(node, signature, context, meant)
    else:
        _state_precision(node, signature, context)


def _state_precision(node: ir.Node, signature: TypeSignature, context: Context) -> None:
    default = element_type(node.inputs[0]) if node.op_type.endswith("Like") else FLOAT
    annotated = _annotations(node.outputs[0], context)
    wanted = next((t for t in annotated if t in FLOATS and t in _allowed(signature)), None)
    if default and wanted and not holds(default, wanted):
        _state(node, signature, context, wanted)


def _state_elements(node: ir.Node, signature: TypeSignature, context: Context) -> None:
    """A `dtype` gives way only to the type of the model's output that the sequence becomes."""
    sequences = heirs(node.outputs[0], context.signature, context.scopes, keeps_sequence)
    if given := node.attributes.get_int("dtype"):
        sequences = [v for v in sequences if v.is_graph_output() and v.graph is context.model.graph]
    wanted = next((value.dtype for value in sequences if value.dtype), None)
    if wanted and wanted != (given or FLOAT):
        _state(node, signature, context, wanted)


def keeps_sequence(node: ir.Node) -> bool:
    return node.op_type not in ("ConcatFromSequence", "SequenceAt")


def _state_encoding(
    node: ir.Node, signature: TypeSignature, context: Context, meant: Mapping[int, DataType]
) -> None:
    """Each type is another operation here, so all that the model says of it must agree."""
    if any(node.inputs[2:]):  # A zero point states it.
        return
    newest = signature_at(node.op_type, onnx.defs.onnx_opset_version())
    assert newest is not None
    result, encodings = node.outputs[0], _allowed(newest)
    stated = {*meant.values(), *encodings.intersection(_annotations(result, context))}
    read_as = encodings.intersection(_types_among_readers(result, context))
    if (types := stated | read_as) <= {UINT8}:
        return
    if len(types) == 1 and types == stated and types <= encodings:
        _state(node, signature, context, *types)
        return
    others = " and ".join(sorted(map(type_name, types - {UINT8})))
    reason = f"it gives uint8 by default, and its result is taken for {others}"
    what = "a zero point" if node.op_type == "QuantizeLinear" else ATTRIBUTES[node.op_type]
    apply(Refuse(Code.AMBIGUOUS, reason, f"State the type with {what}."), node, context)


def _widen_operands(
    node: ir.Node, signature: TypeSignature, context: Context, meant: Mapping[int, DataType]
) -> None:
    variable = signature.input_variable(FOLLOWERS[node.op_type])
    operands = signature.operands(node)
    if node.attributes.get_int("output_dtype") or variable not in operands:
        return
    types = operands[variable]
    # A result that shares a variable with an operand is widened as any other operator's is.
    wanted = [dtype for i, dtype in meant.items() if signature.output_variable(i) not in operands]
    default = types[min(types)]
    if default in FLOATS_16 and not all(holds(default, dtype) for dtype in wanted):
        reason = f"computed in float, because its default of {type_name(default)} is too narrow"
        kept = {i: default for i in signature.results(node, variable) if i not in meant}
        apply(Retype(Code.DEFAULT_TYPE, reason, dict.fromkeys(types, FLOAT), kept), node, context)


def _state(node: ir.Node, signature: TypeSignature, context: Context, dtype: DataType) -> None:
    reason = f"it gives {type_name(dtype)}, as the model says, and not its default type"
    context.changed(node, Code.DEFAULT_TYPE, reason)
    context.editor.touch(node.graph)
    name = ATTRIBUTES[node.op_type]
    is_kept = name in signature.schema.attributes and context.opset >= context.source_opset
    if node.op_type != "QuantizeLinear" or (is_kept and dtype in _allowed(signature)):
        node.attributes[name] = ir.AttrInt64(name, dtype)
        return
    builder = NodeBuilder(context.editor, node, f"{Code.DEFAULT_TYPE}: {reason}")
    node.resize_inputs(3)
    context.editor.set_operand(node, 2, _zero_point(builder, node.inputs[1], dtype, context))


def _zero_point(
    b: NodeBuilder, scale: ir.Value | None, dtype: DataType, context: Context
) -> ir.Value:
    shape = None if scale is None else context.facts.shape(scale)
    if shape is not None and shape.is_static():
        return b.constant(np.zeros(shape.numpy()), dtype)
    return b.cast(b.op("ConstantOfShape", b.op("Shape", scale)), dtype)


def _allowed(signature: TypeSignature) -> frozenset[DataType]:
    return signature.allowed[signature.output_variable(0)]


def _annotations(value: ir.Value, context: Context) -> list[DataType]:
    """What is said of the value's type, there and wherever its elements are only moved to."""
    found = heirs(value, context.signature, context.scopes, _only_moves)
    return [heir.dtype for heir in found if heir.dtype]


def _only_moves(node: ir.Node) -> bool:
    is_container = "Sequence" in node.op_type or node.op_type.startswith(("Optional", "Loop"))
    return is_container or semantics(node) in (Semantics.DATA_MOVEMENT, Semantics.COMPARISON)


def _types_among_readers(value: ir.Value, context: Context) -> Iterator[DataType]:
    """The types of all that must have the value's type, such as a DequantizeLinear's zero point."""
    for heir in heirs(value, context.signature, context.scopes):
        if heir.dtype:
            yield heir.dtype
        for node, index in heir.uses():
            if (signature := context.signature(node)) is not None and signature.inputs:
                yield from (
                    signature.operands(node).get(signature.input_variable(index), {}).values()
                )
