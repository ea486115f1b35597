"""What TOSA needs to be told about a model, and what the report must tell about its TOSA."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir

from lowering import engines
from lowering.common.dtypes import INTEGERS, element_type, type_name
from lowering.common.errors import Failure, NeedsDouble, NeedsFloat, NotLowered, Overflow
from lowering.common.graphs import label, subgraphs
from lowering.common.intervals import ANY, INT32_RANGE, Interval
from lowering.common.ports import Compiled
from lowering.driver import lower
from lowering.engines.tosa import Tosa
from lowering.mlir.bindings import Module
from lowering.mlir.signature import ports
from lowering.tosa import rules
from lowering.tosa.agreement import Agreement, Note
from lowering.tosa.builder import TosaBuilder
from lowering.tosa.emitter import storage
from lowering.tosa.quantized.registry import RULES as INTEGER_RULES
from onnx_norm.analysis.facts import Facts
from onnx_norm.analysis.overflow import Overflows, range_remedy
from onnx_norm.analysis.ranges import Ranges
from onnx_norm.analysis.roles import Roles
from onnx_norm.analysis.scopes import Scopes
from onnx_norm.emit.backend import Backend, where
from onnx_norm.emit.flatbuffer import write_flatbuffer
from onnx_norm.errors import RefusedError
from onnx_norm.files import names
from onnx_norm.report import Change, Code, Grade, Refusal, Report, Warning
from onnx_norm.types.signature import signature_at

_OPT_INS = {NeedsDouble: "precision", Overflow: "overflow"}
_CHANGES = {
    Note.IN_FLOAT: (Code.TARGET_TYPE, "computed in float, because TOSA has no double", Grade.LOSSY),
    Note.IN_INT32: (Code.INT32, "computed in int32", Grade.LOSSY),
    Note.RESCALED: (Code.RESCALE, "computed in int8, to within one step", Grade.ROUNDING),
}
_SHORT_SYNTAX = Warning(
    code=Code.SYNTAX,
    reason="IREE and Arm's tools cannot read this text, since its syntax differs between MLIR "
    "versions",
    remedy="For them, pass --generic.",
)


class TosaBackend(Backend):
    name = "tosa"
    rules = rules.RULES
    # These round otherwise than ONNX, so they are only for those who ask for integers alone.
    integer_rules = INTEGER_RULES

    def emit(self) -> Module:
        model, report, allow = self.model, self.report, self.types.allow
        ranges = Ranges(model.graph, Facts.of(model), self.types.ranges, inputs_fit=True)

        def range_of(value: ir.Value) -> tuple[int, int] | None:
            found = ranges.of(value)
            return (int(found.low), int(found.high)) if element_type(value) in INTEGERS else None

        agreement = Agreement(
            range_of, "overflow" in allow, "precision" in allow, self.options.forbid
        )
        agreement.integer_only = (
            "float" in self.options.forbid or "quantized" in self.types.interface
        )
        registry = self.integer_rules if agreement.integer_only else self.rules
        try:
            module = lower(model, TosaBuilder(self.weights, agreement, model.graph), registry)
        except NotLowered as error:
            others = self._explain(error.failures, Overflows(ranges))
            raise NotLowered([] if self._refuse_what_follows(error.failures) else others) from None
        if not agreement.allows_overflow:
            _refuse_cut_inputs(module, model, ranges, report)
        for node in ranges.trusted:
            agreement.note(Note.UNCHECKED, label(node), "an index is out of range")
        _report_boundary(module, model.graph, report)
        self._report_notes(agreement)
        return module

    def warn_of_text(self, *, generic: bool) -> None:
        if not generic and _SHORT_SYNTAX not in self.report.warnings:
            self.report.warnings.append(_SHORT_SYNTAX)

    def save_flatbuffer(self, path: Path) -> None:
        write_flatbuffer(self.module, self.weights, path)
        names.warn_if_misnamed(path, names.FLATBUFFER, self.report)

    def load(self, engine: str) -> Compiled:
        return Tosa(self.module, engines.compiler(engine))

    def _explain(self, failures: list[Failure], overflows: Overflows) -> list[Failure]:
        """Reports the failures that only TOSA can explain, and returns the others."""
        nodes = {label(node): node for node in self.model.graph}
        explained = {failure: _refusal(failure, overflows, nodes) for failure in failures}
        self.report.refusals += dict.fromkeys(filter(None, explained.values()))
        return [failure for failure in failures if explained[failure] is None]

    def _refuse_what_follows(self, failures: list[Failure]) -> bool:
        """Lowers again with an opt-in that the failures ask for, if any, to reach later nodes."""
        kinds, allow = {failure.kind for failure in failures}, self.types.allow
        wanted = [name for kind, name in _OPT_INS.items() if kind in kinds and name not in allow]
        if not wanted:
            return False
        types, report = dataclasses.replace(self.types, allow=allow | {wanted[0]}), Report()
        with contextlib.suppress(RefusedError):
            TosaBackend(self.model, types, self.options, report)
        self.report.refusals += [r for r in report.refusals if r not in self.report.refusals]
        return True

    def _report_notes(self, agreement: Agreement) -> None:
        report, nodes = self.report, {label(node): node for node in self.model.graph}
        for (kind, text), places in agreement.notes.items():
            wheres = [where(place, nodes.get(place)) for place in places]
            if kind is Note.EXTENSION:
                report.extensions.append(text)
                reason = f"it needs TOSA's extension '{text}'"
                report.warnings.append(Warning(code=Code.EXTENSION, reason=reason, **wheres[0]))
            elif kind is Note.UNCHECKED:
                self.warn_of_unchecked("TOSA", [(place, text) for place in places])
            else:
                code, reason, grade = _CHANGES[kind]
                report.changes += [
                    Change(code=code, reason=reason, grade=grade, **at) for at in wheres
                ]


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
            "be 8-bit layers that docs/tosa.md lists under Quantized layers."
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


def _refuse_cut_inputs(module: Module, model: ir.Model, ranges: Ranges, report: Report) -> None:
    """An index, a mask or a length fits in int32. That a number does, only the user can say."""
    scopes = Scopes()
    for node in model.graph.all_nodes():
        for name, body in subgraphs(node):
            scopes.enter(body, node, name)
    opsets = model.opset_imports
    roles = Roles(
        ranges.facts, scopes, lambda n: signature_at(n.op_type, opsets[n.domain], n.domain)
    )
    values, cut = {value.name: value for value in model.graph.inputs}, dict[str, Interval]()
    for port in ports(module)[0]:
        if port.bounds and port.dtype.bitwidth == 64 and port.name in values:
            own = Interval.of_type(port.dtype) & ranges.stated.get(port.name, ANY)
            # An input that also indexes a table is within that table, or the original fails.
            is_cut = (
                not own <= INT32_RANGE and max(-port.bounds[0], port.bounds[1]) >= INT32_RANGE.high
            )
            value = values[port.name]
            if is_cut and roles.is_number(value) and not roles.is_exponent(value):
                cut[port.name] = Interval(*port.bounds)
    if cut:
        reason = (
            f"a result depends on the value of {' and '.join(map(repr, cut))}, "
            "which int32 does not hold in full"
        )
        report.refusals.append(Refusal(code=Code.INT32, reason=reason, remedy=range_remedy(cut)))
        raise NotLowered([])


def _report_boundary(module: Module, graph: ir.Graph, report: Report) -> None:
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
