"""Keeping a proved range in sight, where a replacement would hide it from later proofs."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import FLOATS, INT32, INT64
from lowering.common.intervals import INT32_RANGE, Interval
from onnx_norm.analysis.dataflow import behind
from onnx_norm.analysis.proofs import Proofs
from onnx_norm.passes.legalize.held_casts import how_held
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite, apply


def showing_range(b: NodeBuilder, value: ir.Value, proved: Interval) -> ir.Value:
    """Clamps an int32 to a range that holds it."""
    for op_type, end in (("Max", proved.low), ("Min", proved.high)):
        if INT32_RANGE.low < end < INT32_RANGE.high:
            value = b.op(op_type, value, b.constant(end, INT32))
    return value


def narrow_truncated_quotients(context: Context, proofs: Proofs) -> None:
    """This comes before any quotient is corrected, which hides its range."""
    for node in context.nodes("Cast") if context.target.held_narrower(INT64) == INT32 else ():
        if (decision := _narrowed_quotient(node, context, proofs)) is not None:
            apply(decision, node, context)


def _narrowed_quotient(node: ir.Node, context: Context, proofs: Proofs) -> Decision | None:
    [x], [y] = node.inputs, node.outputs
    if x is None or x.dtype not in FLOATS or y.dtype != INT64 or context.facts.is_constant(x):
        return None
    sources = behind([x], lambda source: source.outputs[0].dtype in FLOATS)
    if not any((source := each.producer()) and source.op_type == "Div" for each in sources):
        return None
    if not (proved := proofs.ranges.of(y)).magnitude < INT32_RANGE.high:
        return None
    return Rewrite(
        Code.TARGET_TYPE,
        f"cast by way of int32, which holds it, because {how_held(INT64, context)}",
        lambda b: b.cast(showing_range(b, b.cast(x, INT32), proved), INT64),
    )
