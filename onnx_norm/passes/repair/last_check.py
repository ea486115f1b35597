"""The last step: nothing leaves that ONNX's full checker rejects."""

from __future__ import annotations

from onnx_norm.files.serialize import Skeleton
from onnx_norm.passes.check import checker_error, refuse_converted, refuse_invalid
from onnx_norm.passes.repair.pools import require_true_pool_sizes
from onnx_norm.passes.repair.ranks import note_unranked
from onnx_norm.passes.repair.shapes import correct_shapes, drop_subgraph_shapes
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
        refuse_converted(error, context.source_opset, context.opset, report)
    return None
