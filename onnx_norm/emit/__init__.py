"""The bridge to `lowering`, whose errors become refusals here. MLIR loads on first use."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from lowering.errors import BindingsError, Failure, NotLowered
from lowering.weights import Weights
from onnx_norm.analysis.scopes import all_graphs, label, source_line
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files.preserve import preserved
from onnx_norm.files.serialize import tensors
from onnx_norm.files.weights import check_files
from onnx_norm.options import Options
from onnx_norm.report import Code, Refusal, Report, Warning
from onnx_norm.results import Lowered, Origin

_RANDOM = frozenset(
    {"Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


@dataclass(frozen=True)
class Request:
    """The keywords of `lower`."""

    dialect: str
    options: Options
    weights_as_arguments: bool
    forbid: Collection[str]


def emit(request: Request, model: ir.Model, report: Report) -> Lowered:
    """Lower a normalized model to an MLIR module."""
    _warn(model, report)
    check_files(tensors(model))
    weights = Weights(preserved(model).weight_files, as_arguments=request.weights_as_arguments)
    origin = Origin(model, lambda other: emit(request, other, Report()))
    try:
        return Lowered(_module(request, model, report, weights), report, weights, origin)
    except BindingsError as error:
        raise InputError(str(error)) from error
    except NotLowered as error:
        report.refusals += map(_refusal, error.failures)
        raise RefusedError(report) from None


def _module(request: Request, model: ir.Model, report: Report, weights: Weights) -> Any:
    if request.dialect == "tosa":
        from onnx_norm.emit.tosa import to_tosa

        return to_tosa(model, report, request.options, weights, request.forbid)
    from lowering.driver import lower
    from lowering.linalg.builder import LinalgBuilder

    return lower(model, LinalgBuilder(weights))


def _warn(model: ir.Model, report: Report) -> None:
    if frozen := [repr(value.name) for value in model.graph.inputs if value.is_initializer()]:
        shown = ", ".join(frozen[:3]) + (f" and {len(frozen) - 3} more" if frozen[3:] else "")
        reason = f"inputs with a default are frozen at it: {shown}"
        report.warnings.append(Warning(code=Code.FROZEN_INPUT, reason=reason))
    for node in (
        n for graph in all_graphs(model) for n in graph if n.op_type in _RANDOM and not n.domain
    ):
        reason = "in MLIR it gives the same numbers on every run, and in every turn of a loop"
        remedy = "For fresh noise, make it an input of the model."
        where = {"node": label(node), "op_type": node.op_type, "source": source_line(node)}
        report.warnings.append(
            Warning(code=Code.FIXED_NOISE, reason=reason, remedy=remedy, types=(), **where)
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
