"""Sequences that are only made to be taken apart, as exporters write `split` and `unbind`."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import INT64
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite, apply

_REASON = "reads its tensor directly, with no sequence between"


def resolve_sequences(context: Context) -> None:
    """Before opset 13, Split takes its sizes only as an attribute."""
    for node in context.nodes("SequenceAt", "ConcatFromSequence") if context.opset >= 13 else ():
        source = node.inputs[0].producer() if node.inputs[0] else None
        if (
            source is not None
            and not source.domain
            and (decision := _direct(node, source, context))
        ):
            apply(decision, node, context)


def _direct(node: ir.Node, source: ir.Node, context: Context) -> Decision | None:
    if node.op_type == "ConcatFromSequence":
        is_listed = source.op_type == "SequenceConstruct"
        return (
            Rewrite(Code.STRUCTURE, _REASON, lambda b: _joined(b, node, source))
            if is_listed
            else None
        )
    if (position := context.facts.scalar(node.inputs[1])) is None:
        return None
    index, split = int(position), source.inputs[1] if source.inputs[1:] else None
    if source.op_type == "SequenceConstruct" and -len(source.inputs) <= index < len(source.inputs):
        return Rewrite(Code.STRUCTURE, _REASON, lambda _: [source.inputs[index]])
    if source.op_type != "SplitToSequence":
        return None
    x, axis = source.inputs[0], source.attributes.get_int("axis", 0)
    if split is None:
        place = [index] if source.attributes.get_int("keepdims", 1) else index
        return Rewrite(
            Code.STRUCTURE, _REASON, lambda b: b.op("Gather", x, indices=place, axis=axis)
        )
    match context.facts.dims(split):
        case [int(count)] if -count <= index < count:
            return Rewrite(
                Code.STRUCTURE, _REASON, lambda b: _part(b, x, split, axis, count)[index]
            )
        case [] if index >= 0:
            return Rewrite(Code.STRUCTURE, _REASON, lambda b: _chunk(b, x, split, axis, index))
    return None


def _joined(b: NodeBuilder, node: ir.Node, source: ir.Node) -> ir.Value:
    axis, parts = node.attributes.get_int("axis"), source.inputs
    if node.attributes.get_int("new_axis", 0):
        parts = [b.op("Unsqueeze", part, axes=[axis]) for part in parts]
    return b.op("Concat", *parts, axis=axis)


def _part(
    b: NodeBuilder, x: ir.Value | None, split: ir.Value, axis: int, count: int
) -> list[ir.Value]:
    return list(b.ops("Split", [x, b.cast(split, INT64)], {"axis": axis}, count))


def _chunk(b: NodeBuilder, x: ir.Value | None, size: ir.Value, axis: int, index: int) -> ir.Value:
    ends = (b.op("Mul", b.cast(size, INT64), b.constant([n], INT64)) for n in (index, index + 1))
    return b.op("Slice", x, *ends, axes=[axis])
