"""Normalization layers that ONNX Runtime runs, and whose definitions the checker rejects."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import DOUBLE, FLOAT, FLOATS, FLOATS_16, element_type, type_name
from onnx_norm.decompositions.search import decompose
from onnx_norm.decompositions.standard.normalization import scaled_by_group
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Retype, Rewrite
from onnx_norm.rewriter.expr import building
from onnx_norm.types.signature import signature_at

_OPSET_WITH_TYPED_EPSILON = 29


def deprecated_group_norm(node: ir.Node, context: Context) -> Decision | None:
    """For a node of the original, before it changes opset: the next version is another operator."""
    signature = signature_at(node.op_type, context.source_opset)
    if signature is None or not signature.schema.deprecated or node in context.editor.inserted:
        return None
    groups, epsilon = node.attributes.get_int("num_groups", 0), signature.defaults["epsilon"]
    if groups < 1 or len(node.inputs) != 3 or not {*map(element_type, node.inputs)} <= {*FLOATS}:
        return None
    epsilon = node.attributes.get_float("epsilon", epsilon)
    build = building(scaled_by_group, *node.inputs, num_groups=groups, epsilon=epsilon)
    reason = "decomposed, because ONNX has withdrawn the version with a scale for each group"
    return Rewrite(Code.OPSET, reason, build, grade=Grade.ROUNDING)


def float_epsilon(node: ir.Node, context: Context) -> Decision | None:
    """MeanVarianceNormalization's function body adds a float to a value of any type."""
    if node.op_type != "MeanVarianceNormalization" or context.opset >= _OPSET_WITH_TYPED_EPSILON:
        return None
    if (dtype := element_type(next(iter(node.inputs), None))) not in (*FLOATS_16, DOUBLE):
        return None
    why = f"its function body is not valid in {type_name(dtype)}"
    if dtype == DOUBLE:
        return decompose(node, context, Code.ILLEGAL_TYPE, why)
    reason = f"computed in float, because {why}"
    return Retype(Code.ILLEGAL_TYPE, reason, {0: FLOAT}, {0: dtype}, grade=Grade.ROUNDING)
