"""Finding the patterns that a target's `avoid` lists. A decomposition replaces each."""

from __future__ import annotations

import onnx_ir as ir

from onnx_norm.decompositions.search import decompose
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse
from onnx_norm.targets.target import Pattern


def avoid_patterns(node: ir.Node, context: Context) -> Decision | None:
    name, avoid, facts = context.target.name, context.target.avoid, context.facts
    if node.op_type == "NonZero" and (pattern := Pattern.NONZERO_ABOVE_RANK_1) in avoid:
        if (x := node.inputs[0]) is None or facts.rank(x) == 1:
            return None
        why = f"{name} computes NonZero correctly only at rank 1"
        remedy = "Give its operand a shape of rank 1 or more in value_info."
    elif node.op_type == "ScatterND" and (pattern := Pattern.GENERAL_SCATTER_ND) in avoid:
        if node.attributes.get_string("reduction", "none") != "none":
            context.warn(node, Code.UNMEASURED, f"its reduction is unmeasured on {name}")
        if (indices := node.inputs[1]) is None or _is_list_of_rows(indices, context):
            return None
        why = f"{name} computes ScatterND correctly only for indices [N, 1] that are not negative"
        remedy = "Give its indices a static last dimension in value_info."
    else:
        return None
    found = decompose(node, context, Code.TARGET_FORM, why, pattern=pattern)
    return found or Refuse(Code.TARGET_FORM, why, remedy)


def _is_list_of_rows(indices: ir.Value, context: Context) -> bool:
    if (context.facts.dims(indices) or [])[1:] != [1]:
        return False
    if (array := context.facts.constant(indices)) is not None:
        return bool((array >= 0).all())
    producer = indices.producer()
    return producer is not None and producer.op_type == "Abs" and not producer.domain
