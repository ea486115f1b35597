"""Asking ONNX's checker, and reporting what it rejects."""

from __future__ import annotations

import copy

import onnx
import onnx_ir as ir

from onnx_norm.errors import root_cause
from onnx_norm.files.serialize import Skeleton
from onnx_norm.report import Code, Refusal, Report


def refuse_invalid(error: str, report: Report) -> None:
    reason = f"ONNX's checker rejects the model: {error}"
    remedy = "Correct this where the model is exported."
    report.refusals.append(Refusal(code=Code.INVALID_MODEL, reason=reason, remedy=remedy))


def refuse_converted(error: str, source: int, opset: int, report: Report) -> None:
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
