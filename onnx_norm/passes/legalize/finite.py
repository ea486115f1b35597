"""Kernels that are wrong for NaN or an infinity."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx_ir as ir

from lowering.common.dtypes import element_type
from lowering.common.graphs import subgraphs
from onnx_norm.analysis.dataflow import behind
from onnx_norm.analysis.overflow import range_remedy
from onnx_norm.analysis.proofs import Proofs
from onnx_norm.analysis.ranges import Ranges
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Refuse

_OPT_IN = "--allow nonfinite to assume that no NaN or infinity gets there"


def is_taken_as_finite(
    node: ir.Node, values: Sequence[ir.Value], context: Context, proofs: Proofs
) -> bool:
    """Whether the values are proved to be, or the user vouches for them."""
    if _are_finite(values, proofs.ranges) and not _may_compare_nothing(node, context):
        return True
    if "nonfinite" in context.options.allow:
        context.assumed.finite.add(node.op_type)
    return "nonfinite" in context.options.allow


def _may_compare_nothing(node: ir.Node, context: Context) -> bool:
    """The extreme along an empty axis is infinite, whatever the operand's range."""
    if node.op_type not in ("ReduceMax", "ReduceMin") or node.inputs[0] is None:
        return False
    before, after = (context.facts.dims(value) or [] for value in (node.inputs[0], node.outputs[0]))
    return before.count(None) > after.count(None)


def refuse_nonfinite(values: Sequence[ir.Value], why: str, proofs: Proofs) -> Refuse:
    ranges = proofs.ranges_for(lambda ranges: _are_finite(values, ranges), values)
    return Refuse(Code.TARGET_FORM, why, range_remedy(ranges, _OPT_IN))


def _are_finite(values: Sequence[ir.Value], ranges: Ranges) -> bool:
    """Intervals leave NaN aside, so each float on the way must be bounded, and be defined."""
    floats = filter(_is_float, behind(values, lambda node: any(map(_is_float, node.outputs))))
    return all(ranges.of(x).magnitude < math.inf and _is_defined(x, ranges) for x in floats)


def _is_float(value: ir.Value) -> bool:
    return (dtype := element_type(value)) is None or dtype.is_floating_point()


def _is_defined(value: ir.Value, ranges: Ranges) -> bool:
    if (node := value.producer()) is None:
        return value.graph is ranges.graph or value.is_initializer()
    last = node.inputs[-1] if node.inputs else None
    if node.op_type in ("Mod", "Sqrt") and last is not None:
        return bool(ranges.of(last).low >= 0 if node.op_type == "Sqrt" else ranges.of(last).low > 0)
    return not any(subgraphs(node))
