"""Inputs whose large values mean "no limit", on a consumer that would wrap them."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import FLOAT, INT32, INT64, UINT64, element_type
from lowering.common.intervals import ANY, INT32_RANGE, Interval
from onnx_norm.analysis.proofs import Proofs
from onnx_norm.analysis.roles import PAST_INT32
from onnx_norm.passes.legalize.held_casts import how_held
from onnx_norm.report import Change, Code, Grade
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context

# Half of int32, since a consumer may add a position to it.
_AMPLE = Interval(-(2**30), 2**30)


def saturate_inputs(context: Context, proofs: Proofs) -> None:
    """A value past int32 becomes the nearest of those that are assumed of its input."""
    graph, assumed, roles = context.model.graph, context.assumed, proofs.roles
    for port in graph.inputs:
        dtype = element_type(port)
        if dtype not in (INT64, UINT64) or context.target.held_narrower(dtype) != INT32:
            continue
        if port.name in (assumed.numbers or ()) or proofs.ranges.of(port) <= INT32_RANGE:
            continue
        if roles.may_be_unbounded(port) and not roles.is_saturated(port):
            reason = f"input '{port.name}' saturates, because {how_held(dtype, context)}"
            change = Change(code=Code.TARGET_TYPE, reason=reason, grade=Grade.EXACT)
            context.report.changes.append(change)
            readers = port.uses()
            b = NodeBuilder(context.editor, graph[0], f"{change.code}: {reason}")
            bounds = _AMPLE & assumed.inputs.get(str(port.name), ANY)
            saturated = _saturated(b, port, dtype, bounds)
            for node, index in readers:
                context.editor.set_operand(node, index, saturated)


def _saturated(b: NodeBuilder, port: ir.Value, dtype: ir.DataType, bounds: Interval) -> ir.Value:
    """OpenVINO cuts an input for each reader but a cast to float, which sees all 64 bits."""
    whole = b.op("Cast", port, to=FLOAT)
    not_above = b.op("Less", whole, b.constant(PAST_INT32, FLOAT))
    capped = b.op("Where", not_above, port, b.constant(bounds.high, dtype))
    if dtype == UINT64:
        return capped
    not_below = b.op("Less", b.constant(-PAST_INT32, FLOAT), whole)
    return b.op("Where", not_below, capped, b.constant(bounds.low, dtype))
