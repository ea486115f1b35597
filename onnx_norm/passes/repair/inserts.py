"""Repair of a SequenceInsert whose tensor is not of the sequence's type."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOATS_16, element_type, type_name
from onnx_norm.analysis.flow import heirs
from onnx_norm.passes.repair.default_types import keeps_sequence
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import Builder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse, Retype, Rewrite
from onnx_norm.rewriter.workspace import WHY
from onnx_norm.types.elements import holds
from onnx_norm.types.promotion import is_wider, join


def sequence_element(node: ir.Node, context: Context) -> Decision | None:
    """The tensor and the sequence are promoted. A default of float takes no part in that."""
    if node.op_type != "SequenceInsert" or len(node.inputs) < 2 or node.inputs[0] is None:
        return None
    held, given = node.inputs[0].dtype, element_type(node.inputs[1])
    if held is None or given is None or held == given:
        return None
    promoted = Retype(Code.PROMOTION, f"promoted to the sequence's {type_name(held)}", {1: held})
    if is_wider(held, given) and given in FLOATS_16:
        return promoted
    steps = _steps(node)
    is_first = [step.op_type for step in steps].count("SequenceInsert") == 1
    if is_first and _is_untyped(steps[0]) and not _is_declared(node, context):
        reason = f"the empty sequence takes the type of its first tensor, {type_name(given)}"
        return Rewrite(Code.DEFAULT_TYPE, reason, lambda b: _rebuilt(b, steps, given))
    if is_wider(held, given):
        if held == FLOAT and not (steps or holds(held, given)) and _has_untyped_sequence(context):
            reason = (
                f"float may be only SequenceEmpty's default, and would round {type_name(given)}"
            )
            return Refuse(Code.AMBIGUOUS, reason, "Give SequenceEmpty its dtype.")
        return promoted
    common = join([held, given])
    if common and steps and not _is_rounded(steps, held) and not _is_declared(node, context):
        reason = f"the sequence is promoted to {type_name(common)}"
        return Rewrite(Code.PROMOTION, reason, lambda b: _rebuilt(b, steps, common))
    reason = f"a sequence of {type_name(held)} cannot hold {type_name(given)}"
    return Refuse(Code.AMBIGUOUS, reason, "Cast the tensor, or make the sequence of its type.")


def _steps(last: ir.Node) -> list[ir.Node]:
    """The nodes that build the sequence, in order. There are none if its start is out of sight."""
    steps = [last]
    while steps[-1].op_type in ("Identity", "SequenceErase", "SequenceInsert"):
        sequence = steps[-1].inputs[0]
        if sequence is None or (node := sequence.producer()) is None or node.domain:
            return []
        steps.append(node)
    return steps[::-1] if steps[-1].op_type in ("SequenceConstruct", "SequenceEmpty") else []


def _rebuilt(b: Builder, steps: list[ir.Node], dtype: DataType) -> ir.Value:
    first, *rest = steps
    if first.op_type == "SequenceEmpty":
        sequence = b.op("SequenceEmpty", dtype=dtype)
    else:
        sequence = b.op("SequenceConstruct", *(b.cast(x, dtype) for x in first.inputs if x))
    for step in rest:
        operands = list(step.inputs[1:])
        if step.op_type == "SequenceInsert" and operands[0]:
            operands[0] = b.cast(operands[0], dtype)
        sequence = b.op(step.op_type, sequence, *operands)
    return sequence


def _is_untyped(node: ir.Node) -> bool:
    return node.op_type == "SequenceEmpty" and "dtype" not in node.attributes


def _has_untyped_sequence(context: Context) -> bool:
    return any(map(_is_untyped, context.nodes("SequenceEmpty")))


def _is_declared(node: ir.Node, context: Context) -> bool:
    """Whether the sequence becomes an output of the model, which must keep its type."""
    found = heirs(node.outputs[0], context.signature, context.scopes, keeps_sequence)
    return any(value.is_graph_output() and value.graph is context.model.graph for value in found)


def _is_rounded(steps: list[ir.Node], held: DataType) -> bool:
    """Whether an earlier promotion may have rounded a tensor, which a wider type cannot undo."""
    operands = (x for step in steps[:-1] for x in step.inputs if x and element_type(x) == held)
    return held.is_floating_point() and any(
        WHY in (x.producer() or x).metadata_props for x in operands
    )
