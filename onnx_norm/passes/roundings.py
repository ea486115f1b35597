"""Telling a cast that is there to round from one that only enters a 16-bit region."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import FLOATS, FLOATS_16, element_type
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.dataflow import behind, reads_elements
from onnx_norm.analysis.flow import across_subgraphs
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.workspace import is_models_own
from onnx_norm.types.elements import holds
from onnx_norm.types.semantics import Semantics, semantics


def explicit_roundings(context: Context) -> set[ir.Node]:
    """The model's own casts to 16 bits whose rounding shows.

    It does if the value is widened again with no arithmetic between, or if it decides an integer
    or a bool before a matrix product has mixed it with others.
    """
    casts = [node for node in context.nodes("Cast") if is_models_own(node)]
    roundings = [node for node in casts if _rounds(node)]
    if not roundings:
        return set()
    deciding = (x for node in context.nodes() if _decides(node) for x in node.inputs if x)
    widened = (x for node in casts for x in node.inputs if x and x.dtype in FLOATS_16)
    shown = {*behind(deciding, _carries_errors), *behind(widened, _keeps_values)}
    return {
        node
        for node in roundings
        if not shown.isdisjoint((*node.outputs, *across_subgraphs(node.outputs[0], context.scopes)))
    }


def _rounds(cast: ir.Node) -> bool:
    source, result = element_type(cast.inputs[0]), element_type(cast.outputs[0])
    return source is not None and result in FLOATS_16 and not holds(result, source)


def _decides(node: ir.Node) -> bool:
    if node.op_type == "Cast":
        return element_type(node.outputs[0]) not in FLOATS
    return node.op_type == "IsInf" or has_trait(node, Trait.DISCONTINUOUS)


def _carries_errors(node: ir.Node) -> bool:
    return reads_elements(node) and not has_trait(node, Trait.PRODUCT)


def _keeps_values(node: ir.Node) -> bool:
    is_exact = semantics(node) in (Semantics.DATA_MOVEMENT, Semantics.COMPARISON)
    return reads_elements(node) and (is_exact or node.op_type in ("Abs", "If", "Neg"))
