"""Inputs whose large values mean "no limit", on a consumer that would wrap them."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import FLOAT, INT32, INT64, element_type
from lowering.common.intervals import ANY, INT32_RANGE, Interval
from onnx_norm.analysis.proofs import Proofs
from onnx_norm.analysis.roles import PAST_INT32
from onnx_norm.passes.legalize.held_casts import how_held
from onnx_norm.report import Change, Code, Grade
from onnx_norm.rewriter.builder import Builder
from onnx_norm.rewriter.context import Context

# Half of int32, since a consumer may add a position to it.
_AMPLE = Interval(-(2**30), 2**30)


def saturate_inputs(context: Context, proofs: Proofs) -> None:
    """A value past int32 becomes the nearest of those that are assumed of its input."""
    graph, assumed, roles = context.model.graph, context.assumed, proofs.roles
    if context.target.held_narrower(INT64) != INT32:
        return
    for port in graph.inputs:
        if element_type(port) != INT64 or port.name in (assumed.numbers or ()):
            continue
        if proofs.ranges.of(port) <= INT32_RANGE or roles.is_saturated(port):
            continue
        if roles.may_be_unbounded(port):
            reason = f"input '{port.name}' saturates, because {how_held(INT64, context)}"
            change = Change(code=Code.TARGET_TYPE, reason=reason, grade=Grade.EXACT)
            context.report.changes.append(change)
            readers = port.uses()
            b = Builder(context.editor, graph[0], f"{change.code}: {reason}")
            saturated = _saturated(b, port, _AMPLE & assumed.inputs.get(str(port.name), ANY))
            for node, index in readers:
                context.editor.set_operand(node, index, saturated)


def _saturated(b: Builder, port: ir.Value, bounds: Interval) -> ir.Value:
    """OpenVINO cuts an input for each reader but a cast to float, which sees all 64 bits."""
    whole = b.op("Cast", port, to=FLOAT)
    not_above = b.op("Less", whole, b.constant(PAST_INT32, FLOAT))
    not_below = b.op("Less", b.constant(-PAST_INT32, FLOAT), whole)
    capped = b.op("Where", not_above, port, b.constant(bounds.high, INT64))
    return b.op("Where", not_below, capped, b.constant(bounds.low, INT64))
