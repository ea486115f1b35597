"""The last step: nothing leaves that ONNX's full checker rejects."""

from __future__ import annotations

import copy

import onnx
import onnx_ir as ir

from onnx_norm.errors import root_cause
from onnx_norm.files.serialize import Skeleton
from onnx_norm.passes.repair.pools import require_true_pool_sizes
from onnx_norm.passes.repair.ranks import note_unranked
from onnx_norm.passes.repair.shapes import correct_shapes, drop_subgraph_shapes
from onnx_norm.report import Code, Refusal, Report
from onnx_norm.rewriter.context import Context

_CONTRADICTED = "Inferred shape and existing shape differ"


def checked(context: Context) -> Skeleton | None:
    """Returns the model as it will be written, with stale shapes mended, or refuses it."""
    model, report = context.model, context.report
    error = checker_error(skeleton := Skeleton(model))
    if error is not None and correct_shapes(context):
        error = checker_error(skeleton := Skeleton(model))
    if error is not None and _CONTRADICTED in error and drop_subgraph_shapes(context):
        error = checker_error(skeleton := Skeleton(model))
    if error is not None and note_unranked(context):
        error = checker_error(skeleton, unranked=True)
    if error is None:
        return skeleton
    require_true_pool_sizes(context)
    if context.opset == context.source_opset:
        refuse_invalid(error, report)
    else:
        _refuse_converted(error, context.source_opset, context.opset, report)
    return None


def refuse_invalid(error: str, report: Report) -> None:
    reason = f"ONNX's checker rejects the model: {error}"
    remedy = "Correct this where the model is exported."
    report.refusals.append(Refusal(code=Code.INVALID_MODEL, reason=reason, remedy=remedy))


def _refuse_converted(error: str, source: int, opset: int, report: Report) -> None:
    """For a model that changed opset, where the fault need not be the original's."""
    reason = f"after conversion from opset {source} to {opset}, ONNX's checker says: {error}"
    remedy = f"If the original passes onnx.checker, use a target that reads opset {source}."
    report.refusals.append(Refusal(code=Code.INVALID_MODEL, reason=reason, remedy=remedy))


def malformation(model: ir.Model) -> str | None:
    """What is wrong with the model, other than its types and shapes."""
    try:
        return checker_error(Skeleton(model), types=False)
    except ir.serde.SerdeError as error:
        return root_cause(error)


def checker_error(skeleton: Skeleton, *, types: bool = True, unranked: bool = False) -> str | None:
    """Without `full_check`, the checker passes every type fault.

    With `unranked`, an input or an output need not have a shape.
    """
    try:
        if unranked:
            onnx.checker.check_model(_with_every_shape(skeleton.proto))
            onnx.shape_inference.infer_shapes(skeleton.proto, check_type=True, strict_mode=True)
        else:
            onnx.checker.check_model(skeleton.proto, full_check=types)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return root_cause(error)
    return None


def _with_every_shape(proto: onnx.ModelProto) -> onnx.ModelProto:
    shaped = copy.deepcopy(proto)
    for value in (*shaped.graph.input, *shaped.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
    return shaped
