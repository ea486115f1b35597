"""The element type of a sequence, where what is put in it has another.

A sequence is promoted as a tensor is. An empty one has no values, and takes the type it meets.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, FLOATS_16, INT64, element_type, type_name
from lowering.common.graphs import subgraphs
from onnx_norm.analysis.flow import heirs
from onnx_norm.passes.repair.default_types import keeps_sequence
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context, StartAgain
from onnx_norm.rewriter.decisions import Decision, Refuse, Retype, Rewrite, apply
from onnx_norm.rewriter.workspace import WHY
from onnx_norm.types.promotion import is_wider, join

_EDITS = ("Identity", "SequenceErase", "SequenceInsert")
_REMEDY = "Cast the tensor, or make the sequence of its type."
# Where a Loop's carried values start, among its operands and its body's inputs.
_CARRIED = 2


def sequence_element(node: ir.Node, context: Context) -> Decision | None:
    """The tensor of a SequenceInsert and its sequence are promoted."""
    if node.op_type != "SequenceInsert" or len(node.inputs) < 2 or not (sequence := node.inputs[0]):
        return None
    held, given = sequence.dtype, element_type(node.inputs[1])
    if held is None or given is None or held == given:
        return None
    promoted = Retype(Code.PROMOTION, f"promoted to the sequence's {type_name(held)}", {1: held})
    declared = _declared(node.outputs[0], context)
    if is_wider(held, given) and given in FLOATS_16:
        return promoted
    if declared != held and _is_empty(sequence, context):
        code, common = Code.DEFAULT_TYPE, declared or given
        source = "that is declared for it" if declared else "of its first tensor"
        reason = f"the empty sequence takes the type {source}, {type_name(common)}"
    elif is_wider(held, given):
        return promoted
    elif declared != held and (joined := join([held, given])) and not _is_rounded(sequence):
        code, common = Code.PROMOTION, joined
        reason = f"the sequence is promoted to {type_name(common)}"
    else:
        reason = f"a sequence of {type_name(held)} cannot hold {type_name(given)}"
        return Refuse(Code.AMBIGUOUS, reason, _REMEDY)
    return Rewrite(code, reason, lambda b: _converted(b, node.outputs[0], common, context))


def enter_sequences(node: ir.Node, context: Context) -> None:
    """Gives the sequences that a Loop carries their types, before its body is repaired."""
    if node.op_type != "Loop" or (body := node.attributes.get_graph("body")) is None:
        return
    for index, (first, formal) in enumerate(zip(node.inputs, body.inputs, strict=False)):
        if first is None or (held := _held(first)) is None:
            continue
        dtype = context.lessons.carried.get((context.scopes.path(node), index), held)
        if dtype != held:
            b = _builder(node, f"the sequence that it carries is of {type_name(dtype)}", context)
            context.editor.set_operand(node, index, _converted(b, first, dtype, context))
        if _held(formal) not in (None, dtype):
            reason = f"the body's input '{formal.name}' is a sequence of {type_name(dtype)}"
            context.changed(node, Code.STALE_ANNOTATION, reason)
            context.editor.touch(node.graph)
            formal.type = ir.SequenceType(ir.TensorType(dtype))


def join_sequences(node: ir.Node, context: Context) -> None:
    """Makes an If's branches agree on a sequence's type, and so the two ends of a Loop's body."""
    graphs = [graph for _, graph in subgraphs(node)]
    if node.op_type == "If":
        groups = [*zip(*(graph.outputs for graph in graphs), strict=False)]
    elif node.op_type == "Loop" and graphs:
        groups = [*zip(graphs[0].inputs[_CARRIED:], graphs[0].outputs[1:], strict=False)]
    else:
        return
    for index, (result, ends) in enumerate(zip(node.outputs, groups, strict=False)):
        types = {end: dtype for end in ends if (dtype := _held(end))}
        if len(set(types.values())) < 2:
            continue
        filled = [dtype for end, dtype in types.items() if not _is_empty(end, context)]
        if (common := join(filled or [*types.values()])) is None:
            reason = f"one sequence is of both {' and '.join(map(type_name, types.values()))}"
            apply(Refuse(Code.AMBIGUOUS, reason, _REMEDY), node, context)
            return
        for end in (end for end, dtype in types.items() if dtype != common):
            if node.op_type == "Loop" and end is ends[0]:
                _carry(end, common, context)
            reason = f"its subgraphs give a sequence of {type_name(common)}"
            context.changed(node, Code.CONTROL_FLOW, reason)
            place = index + (node.op_type == "Loop")
            _convert_output(end, place, common, f"{Code.CONTROL_FLOW}: {reason}", context)
        result.type = ir.SequenceType(ir.TensorType(common))


def conform_sequences(declared: Sequence[ir.TypeProtocol | None], context: Context) -> None:
    """Casts each sequence that the model gives to the type that was declared for it."""
    outputs = context.model.graph.outputs
    for index, (value, kind) in enumerate(zip(list(outputs), declared, strict=True)):
        dtype = kind.dtype if isinstance(kind, ir.SequenceType) else None
        if dtype and _held(value) not in (None, dtype):
            if (node := value.producer()) and node not in context.refused:
                reason = f"its sequence is cast to the declared {type_name(dtype)}"
                context.changed(node, Code.DECLARED_OUTPUT, reason)
                why = f"{Code.DECLARED_OUTPUT}: {reason}"
                _convert_output(value, index, dtype, why, context)
                result = outputs[index]
                value.name, result.name, result.shape = result.name, value.name, value.shape


def _convert_output(
    output: ir.Value, index: int, dtype: DataType, why: str, context: Context
) -> None:
    graph = output.graph
    assert graph is not None
    with context.editor.at_end(graph, why) as b:
        graph.outputs[index] = _converted(b, output, dtype, context)
    context.editor.release(output)


def _builder(node: ir.Node, reason: str, context: Context) -> NodeBuilder:
    context.changed(node, Code.CONTROL_FLOW, reason)
    return NodeBuilder(context.editor, node, f"{Code.CONTROL_FLOW}: {reason}")


def _held(value: ir.Value) -> DataType | None:
    return value.dtype if isinstance(value.type, ir.SequenceType) else None


def _history(sequence: ir.Value) -> tuple[ir.Value, list[ir.Node]]:
    """The sequence that this one is an edit of, and the edits in order."""
    edits = []
    while (node := sequence.producer()) and not node.domain and node.op_type in _EDITS:
        if (earlier := next(iter(node.inputs), None)) is None:
            break
        edits.append(node)
        sequence = earlier
    return sequence, edits[::-1]


def _carrier(value: ir.Value, context: Context) -> tuple[ir.Node, int] | None:
    """The Loop whose body has this input, and its position."""
    graph = value.graph
    if (
        graph is None
        or not value.is_graph_input()
        or (owner := context.scopes.owner(graph)) is None
    ):
        return None
    return (owner, graph.inputs.index(value)) if owner.op_type == "Loop" else None


def _is_empty(sequence: ir.Value, context: Context) -> bool:
    """Whether no tensor has yet decided the sequence's type."""
    start, edits = _history(sequence)
    if any(edit.op_type == "SequenceInsert" for edit in edits):
        return False
    if (carrier := _carrier(start, context)) is None:
        return (node := start.producer()) is not None and node.op_type == "SequenceEmpty"
    loop, index = carrier
    if (context.scopes.path(loop), index) in context.lessons.carried:
        return False
    first = loop.inputs[index] if index < len(loop.inputs) else None
    return first is not None and _is_empty(first, context)


def _converted(b: NodeBuilder, sequence: ir.Value, dtype: DataType, context: Context) -> ir.Value:
    """Builds the sequence again in another type. Its other readers keep the one that they have."""
    start, edits = _history(sequence)
    _carry(start, dtype, context)
    node = start.producer()
    if node is None or node.domain:
        sequence = _cast_each(b, start, dtype)
    elif node.op_type == "SequenceEmpty":
        sequence = b.op("SequenceEmpty", dtype=dtype)
    elif node.op_type == "SequenceConstruct":
        sequence = b.op("SequenceConstruct", *(b.cast(x, dtype) for x in node.inputs if x))
    elif node.op_type == "SplitToSequence" and (whole := node.inputs[0]):
        [sequence] = b.like(node, b.cast(whole, dtype), *node.inputs[1:])
    else:
        sequence = _cast_each(b, start, dtype)
    for edit in edits:
        operands = list(edit.inputs[1:])
        if edit.op_type == "SequenceInsert" and operands[0]:
            operands[0] = b.cast(operands[0], dtype)
        sequence = b.op(edit.op_type, sequence, *operands)
    return sequence


def _carry(value: ir.Value, dtype: DataType, context: Context) -> None:
    """If a Loop carries this sequence, starts again with the Loop carrying it in this type."""
    if (carrier := _carrier(value, context)) is not None:
        place, carried = (context.scopes.path(carrier[0]), carrier[1]), context.lessons.carried
        if place not in carried or is_wider(dtype, carried[place]):
            carried[place] = dtype
            raise StartAgain


def _cast_each(b: NodeBuilder, sequence: ir.Value, dtype: DataType) -> ir.Value:
    """As a Loop, since SequenceMap comes only in opset 17."""
    kind = ir.SequenceType(ir.TensorType(dtype))
    index, goes_on = (ir.Value(type=ir.TensorType(t), shape=ir.Shape([])) for t in (INT64, BOOL))
    done = ir.Value(type=kind)

    def step() -> list[ir.Value]:
        element = b.cast(b.op("SequenceAt", sequence, index), dtype)
        return [goes_on, b.op("SequenceInsert", done, element)]

    body = b.subgraph([index, goes_on, done], step)
    # The builder ends each output in an Identity, which takes a sequence only from opset 14.
    [body.outputs[1]] = filter(None, body[-1].inputs)
    body.remove(body[-1], safe=True)
    count, empty = b.op("SequenceLength", sequence), b.op("SequenceEmpty", dtype=dtype)
    result = b.op("Loop", count, b.constant(True, BOOL), empty, body=body)
    result.type = kind
    return result


def _declared(sequence: ir.Value, context: Context) -> DataType | None:
    """The type of the model's output that the sequence becomes, if there is one."""
    found = heirs(sequence, context.signature, context.scopes, keeps_sequence)
    outputs = (y for y in found if y.is_graph_output() and y.graph is context.model.graph)
    return next(map(_held, outputs), None)


def _is_rounded(sequence: ir.Value) -> bool:
    """Whether an earlier promotion may have rounded a tensor, which a wider type cannot undo."""
    (start, edits), held = _history(sequence), sequence.dtype
    steps = filter(None, (start.producer(), *edits))
    operands = (x for step in steps for x in step.inputs if x and element_type(x) == held)
    is_real = held is not None and held.is_floating_point()
    return is_real and any(WHY in (x.producer() or x).metadata_props for x in operands)
