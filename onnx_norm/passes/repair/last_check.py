"""The last step: nothing leaves that ONNX's full checker rejects."""

from __future__ import annotations

from onnx_ir import DataType

from lowering.common.dtypes import type_name
from lowering.common.graphs import all_graphs, defined_values
from onnx_norm.files.serialize import Skeleton
from onnx_norm.passes.check import checker_error, refuse_converted, refuse_invalid
from onnx_norm.passes.repair import shapes
from onnx_norm.passes.repair.control_flow import is_left_to_lowering
from onnx_norm.passes.repair.functions import drop_unused_functions
from onnx_norm.passes.repair.pools import require_true_pool_sizes
from onnx_norm.passes.repair.ranks import note_unranked
from onnx_norm.passes.repair.resizes import hide_scales
from onnx_norm.report import Change, Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.workspace import IR_WITH_PLAIN_INITIALIZERS

_IR_WITH_IMPORTS = 3
# Each IR version that brought element types, with the first of them. Their numbers only grow.
_IR_WITH_TYPES = {
    4: DataType.BFLOAT16,
    9: DataType.FLOAT8E4M3FN,
    10: DataType.UINT4,
    11: DataType.FLOAT4E2M1,
    12: DataType.FLOAT8E8M0,
    13: DataType.UINT2,
    14: DataType.FLOAT6E2M3,
}
# The checker's words for what a false annotation can cause.
_INFERENCE_FAILS = "[ShapeInferenceError]"
_OTHER_RANK = "Inferred shape and existing shape differ in rank"


def checked(context: Context) -> Skeleton | None:
    """Returns the model as it will be written, with stale shapes mended, or refuses it."""
    model, report, unranked = context.model, context.report, False
    error = checker_error(skeleton := Skeleton(model))
    for mend in (_raise_ir_version, drop_unused_functions, shapes.correct_shapes, hide_scales):
        if error is not None and mend(context):
            error = checker_error(skeleton := Skeleton(model))
    if error is not None and (unranked := note_unranked(context)):
        error = checker_error(skeleton, unranked=True)
    if error is not None:
        require_true_pool_sizes(context)
    changes = len(report.changes)
    for drop in (shapes.drop_inner_sizes, shapes.drop_output_sizes):
        if error is not None and _INFERENCE_FAILS in error and drop(context):
            error = checker_error(skeleton := Skeleton(model), unranked=unranked)
    if error is None or is_left_to_lowering(error, skeleton.proto, context):
        return skeleton
    del report.changes[changes:]  # The sizes were not at fault.
    if _OTHER_RANK in error:
        shapes.distrust_ranks(context)
    if context.opset == context.source_opset:
        refuse_invalid(error, report)
    else:
        refuse_converted(error, context.source_opset, context.opset, report)
    return None


def _raise_ir_version(context: Context) -> bool:
    """Exporters can state a version that is older than what they write."""
    model, needs = context.model, {_IR_WITH_IMPORTS: "opset imports"}
    for value in (value for graph in all_graphs(model) for value in defined_values(graph)):
        if value.is_initializer() and not value.is_graph_input():
            needs[IR_WITH_PLAIN_INITIALIZERS] = "initializers that are not inputs"
        for version, first in _IR_WITH_TYPES.items():
            if isinstance(value.dtype, DataType) and value.dtype >= first:
                needs[version] = type_name(value.dtype)
    if not model.ir_version < (needed := max(needs)) <= context.target.max_ir_version:
        return False
    reason = f"IR version {model.ir_version} became {needed}, the first with {needs[needed]}"
    context.report.changes.append(Change(code=Code.OPSET, reason=reason))
    model.ir_version = needed
    return True
