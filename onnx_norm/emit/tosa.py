"""What TOSA needs to be told about a model, and what the report must tell about its TOSA."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from lowering.common.dtypes import INTEGERS, element_type, type_name
from lowering.common.graphs import label
from lowering.driver import lower
from lowering.engines.interface import ports
from lowering.errors import Failure, NeedsDouble, NeedsFloat, NotLowered, Overflow
from lowering.tosa import quantized, rules
from lowering.tosa.builder import TosaBuilder
from lowering.tosa.emitter import storage
from lowering.tosa.terms import Note, Terms
from lowering.weights import Weights
from onnx_norm.analysis.facts import Facts
from onnx_norm.analysis.overflow import Overflows
from onnx_norm.analysis.ranges import Ranges
from onnx_norm.emit.request import Emitted, Request, where
from onnx_norm.report import Change, Code, Grade, Refusal, Report, Warning

_CHANGES = {
    Note.IN_FLOAT: (Code.TARGET_TYPE, "computed in float, because TOSA has no double", Grade.LOSSY),
    Note.IN_INT32: (Code.INT32, "computed in int32", Grade.LOSSY),
    Note.RESCALED: (Code.RESCALE, "computed in int8, to within one step", Grade.ROUNDING),
}


def emit_module(request: Request, model: ir.Model, report: Report, weights: Weights) -> Emitted:
    """Failures that only this knows how to explain go into the report."""
    options, forbid = request.options, request.forbid
    ranges = Ranges(model.graph, Facts.of(model), options.ranges, inputs_fit=True)

    def range_of(value: ir.Value) -> tuple[int, int] | None:
        found = ranges.of(value)
        return (int(found.low), int(found.high)) if element_type(value) in INTEGERS else None

    terms = Terms(range_of, "overflow" in options.allow, "precision" in options.allow, forbid)
    terms.integer_only = "float" in forbid or "quantized" in options.interface
    # The integer forms round otherwise than ONNX, so they are only for those who ask.
    registry = quantized.RULES if terms.integer_only else rules.RULES
    try:
        module = lower(model, TosaBuilder(weights, terms, model.graph), registry)
    except NotLowered as error:
        overflows = Overflows(ranges)
        nodes = {label(node): node for node in model.graph}
        explained = {f: _refusal(f, overflows, nodes) for f in error.failures}
        report.refusals += dict.fromkeys(filter(None, explained.values()))
        raise NotLowered([f for f in error.failures if explained[f] is None]) from None
    for node in ranges.trusted:
        terms.note(Note.UNCHECKED, label(node), "an index is out of range")
    _report_boundary(module, model.graph, report)
    _report_notes(terms, model.graph, report)
    return Emitted(module)


def _refusal(
    failure: Failure, overflows: Overflows, nodes: Mapping[str, ir.Node]
) -> Refusal | None:
    node, path, reason = failure.node, failure.path, failure.reason
    if failure.kind is NeedsDouble:
        code, remedy = Code.TARGET_TYPE, "Pass --allow precision to compute in float."
    elif failure.kind is NeedsFloat:
        code, node = Code.TARGET_TYPE, nodes.get(path)
        remedy = (
            "For the floats at the inputs and outputs, pass --interface quantized. The rest must "
            "be 8-bit layers that docs/mlir.md lists under Quantized layers."
        )
    elif failure.kind is Overflow:
        code, remedy = Code.INT32, "Pass --allow overflow to assume that the values fit."
        values = (*node.outputs, *node.inputs) if node else ()
        if (value := next(filter(overflows.is_unproved, values), None)) is not None:
            value = overflows.origin(value)
            reason, remedy = overflows.reason(value), overflows.remedy(value)
            if (first := value.producer()) is not None and node and first.graph is node.graph:
                node, path = first, path.removesuffix(label(node)) + label(first)
    else:
        return None
    return Refusal(code=code, reason=reason, remedy=remedy, **where(path, node))


def _report_boundary(module: Any, graph: ir.Graph, report: Report) -> None:
    for value in graph.inputs:
        if 0 in (value.shape or ()) and not value.is_initializer():
            reason = f"input '{value.name}' is empty, and so is not an argument"
            report.warnings.append(Warning(code=Code.BOUNDARY, reason=reason))
    for side, listed in zip(("input", "output"), ports(module), strict=True):
        for port in listed:
            if (held_in := storage(port.dtype)) != port.dtype or port.bounds:
                reason = f"{side} '{port.name}' is {type_name(port.dtype)}"
                if held_in != port.dtype:
                    reason += f", passed as {type_name(held_in)}"
                if port.bounds:
                    reason += "; the caller must keep it within {}:{}".format(*port.bounds)
                report.warnings.append(Warning(code=Code.BOUNDARY, reason=reason))


def _report_notes(terms: Terms, graph: ir.Graph, report: Report) -> None:
    nodes = {label(node): node for node in graph}
    for (kind, text), places in terms.notes.items():
        wheres = [where(place, nodes.get(place)) for place in places]
        if kind is Note.EXTENSION:
            report.extensions.append(text)
            reason = f"it needs TOSA's extension '{text}'"
            report.warnings.append(Warning(code=Code.EXTENSION, reason=reason, **wheres[0]))
        elif kind is Note.UNCHECKED:
            reason = f"TOSA cannot stop a run, so its result is undefined if {text}"
            report.warnings += [Warning(code=Code.UNCHECKED, reason=reason, **at) for at in wheres]
        else:
            code, reason, grade = _CHANGES[kind]
            report.changes += [Change(code=code, reason=reason, grade=grade, **at) for at in wheres]
