"""The bridge to `lowering`, whose errors become refusals here. MLIR loads on first use."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pkgutil import resolve_name

import onnx_ir as ir

from lowering.common.errors import BindingsError, Failure, NotLowered
from lowering.common.graphs import label
from lowering.core.weights import Weights
from onnx_norm.analysis.scopes import source_line
from onnx_norm.emit.request import Emitted, Request, where
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files.preserve import preserved
from onnx_norm.files.serialize import tensors
from onnx_norm.files.weights import check_files
from onnx_norm.passes.dims import dynamic_dims, unranked_tensors
from onnx_norm.report import Code, Refusal, Report, Warning
from onnx_norm.results import Lowered, Origin


def emit(request: Request, model: ir.Model, report: Report) -> Lowered:
    """Lower a normalized model to an MLIR module."""
    _warn(model, report)
    check_files(tensors(model))
    weights = Weights(preserved(model).weight_files, as_arguments=request.weights_as_arguments)
    # A variant has other values and other lifetimes, so the memory file is not for it.
    variant = replace(request, memory=None)
    origin = Origin(model, request.backend, lambda other: emit(variant, other, Report()))
    try:
        module, plan, save = _module(request, model, report, weights)
    except BindingsError as error:
        raise InputError(str(error)) from error
    except NotLowered as error:
        report.refusals += map(_refusal, error.failures)
        raise RefusedError(report) from None
    if request.entry is not None:
        from lowering.mlir.module import rename_entry

        rename_entry(module, request.entry)
    return Lowered(module, report, weights, origin, plan, save)


def _module(request: Request, model: ir.Model, report: Report, weights: Weights) -> Emitted:
    from lowering.driver import lower
    from lowering.mlir.bindings import IS_BEFORE_21

    backend = request.backend
    if backend.needs_mlir_21 and IS_BEFORE_21:
        raise InputError(f"{backend.name} needs newer MLIR bindings. Unset ONNX_NORM_MLIR.")
    _refuse_unranked(model.graph, report)
    if backend.static_shapes:
        _refuse_dynamic(model.graph, report, backend.name)
    if backend.builder:
        builder = resolve_name(backend.builder)(weights)
        module = lower(model, builder, resolve_name(backend.rules))
        _warn_of_unchecked(builder.unchecked(), model.graph, report, backend.name)
        return Emitted(module)
    emitted: Emitted = resolve_name(f"{__name__}.{backend.name}:emit_module")(
        request, model, report, weights
    )
    return emitted


def _refuse_unranked(graph: ir.Graph, report: Report) -> None:
    for value in unranked_tensors(graph.inputs):
        reason = f"input '{value.name}' has no rank, and MLIR needs one"
        remedy = f"State its sizes or their names, as in --shape {value.name}=batch,3."
        report.refusals.append(Refusal(code=Code.UNKNOWN_RANK, reason=reason, remedy=remedy))
    if report.refusals:
        raise RefusedError(report)


def _refuse_dynamic(graph: ir.Graph, report: Report, dialect: str) -> None:
    if names := dynamic_dims([value for value in graph.inputs if not value.is_initializer()]):
        reason = f"{dialect} needs static shapes, and these dimensions are not: {', '.join(names)}"
        remedy = f"Pin them: {' '.join(f'--dim {name}=N' for name in names)}"
        report.refusals.append(Refusal(code=Code.DYNAMIC_DIMENSION, reason=reason, remedy=remedy))
        raise RefusedError(report)


def _warn(model: ir.Model, report: Report) -> None:
    if frozen := [repr(value.name) for value in model.graph.inputs if value.is_initializer()]:
        shown = ", ".join(frozen[:3]) + (f" and {len(frozen) - 3} more" if frozen[3:] else "")
        reason = f"inputs with a default are frozen at it: {shown}"
        report.warnings.append(Warning(code=Code.FROZEN_INPUT, reason=reason))


def _warn_of_unchecked(
    faults: Iterable[tuple[str, str]], graph: ir.Graph, report: Report, dialect: str
) -> None:
    nodes = {label(node): node for node in graph}
    for place, fault in faults:
        reason = f"{dialect} cannot stop a run, so its result is undefined if {fault}"
        report.warnings.append(
            Warning(code=Code.UNCHECKED, reason=reason, **where(place, nodes.get(place)))
        )


def _refusal(failure: Failure) -> Refusal:
    node = failure.node
    return Refusal(
        code=Code.CANNOT_LOWER if failure.has_rule else Code.UNSUPPORTED_OPERATOR,
        reason=failure.reason,
        remedy="" if failure.has_rule else "Export it as operators that docs/operators.md lists.",
        node=failure.path,
        op_type=node.op_type if node else "",
        source=source_line(node) if node else "",
    )
