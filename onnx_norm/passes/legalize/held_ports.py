"""Inputs and outputs that a consumer cuts, though no node computes with them."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import element_type
from lowering.common.graphs import subgraphs
from lowering.common.intervals import Interval
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.analysis.overflow import range_remedy
from onnx_norm.analysis.proofs import Proofs
from onnx_norm.passes.legalize.held_casts import how_held
from onnx_norm.passes.legalize.narrow import only_bounds_a_slice
from onnx_norm.report import Code, Refusal, Warning
from onnx_norm.rewriter.context import Context


def check_held_ports(context: Context, proofs: Proofs) -> None:
    graph, report = context.model.graph, context.report
    # A stored bound of a Slice saturates, but one that is an input wraps.
    bounds = [x for x in graph.inputs if any(only_bounds_a_slice(*use) for use in x.uses())]
    for value in (*bounds, *filter(_is_passed_on, graph.outputs)):
        dtype = element_type(value)
        held = context.target.held_narrower(dtype)
        if dtype is None or held is None or not held.is_integer():
            continue
        if proofs.assume_within(value, Interval.of_type(held), value.producer()):
            continue
        reason = f"{how_held(dtype, context)}, and '{value.name}' is not proved to fit"
        warning = Warning(code=Code.ASSUMED, reason=reason)
        refusal = Refusal(code=Code.TARGET_TYPE, reason=reason, remedy=range_remedy({}))
        if "overflow" not in context.options.allow:
            report.refusals += [] if refusal in report.refusals else [refusal]
        elif warning not in report.warnings:
            report.warnings.append(warning)


def _is_passed_on(output: ir.Value) -> bool:
    node = output.producer()
    return node is None or stored_tensor(output) is not None or any(subgraphs(node))
