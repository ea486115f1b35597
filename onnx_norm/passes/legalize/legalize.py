"""Rewrite a valid graph into what the target runs."""

from __future__ import annotations

import dataclasses
import math

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOATS_16, INT64, element_type, type_name
from onnx_norm.passes.compute_types import ComputeTypes, computed_in
from onnx_norm.passes.legalize.cast_chains import legalize_cast
from onnx_norm.passes.legalize.patterns import avoid_patterns
from onnx_norm.passes.legalize.unusable import cross_subgraphs
from onnx_norm.passes.repair.walk import REPAIR_RULES
from onnx_norm.passes.strategies import Problem, choose_strategy, use_of
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import OPTED_IN, Decision, rewrite_to_fixed_point
from onnx_norm.rewriter.editor import STANDS_FOR
from onnx_norm.targets.limits import DOUBLE_BITS
from onnx_norm.targets.target import LAST_OPSET, Binding, Use
from onnx_norm.types.semantics import Semantics, semantics

# No tensor in memory has more elements than this.
_SIZE_BITS = 37
_SUMS = frozenset({"ReduceL1", "ReduceMean", "ReduceSum"})


def legalize(context: Context) -> None:
    target = context.target
    if target.operators or target.casts or target.unusable_types or target.avoid:
        for node in context.nodes():
            cross_subgraphs(node, context)
            rewrite_to_fixed_point(node, context, (*REPAIR_RULES, _legal_types, avoid_patterns))
        for cast in context.nodes("Cast"):
            if element_type(cast.outputs[0]) in target.unusable_types:
                context.editor.release(cast.outputs[0])


def note_unmeasured(context: Context) -> None:
    """Say, once for each, which operators the target's file is silent on."""
    target, seen = context.target, {"Cast"} if context.target.casts else set()
    if not any(target.is_measured(op_type, LAST_OPSET) for op_type in target.operators):
        return
    for node in context.nodes():
        if node.op_type not in seen and not target.is_measured(node.op_type, context.opset):
            seen.add(node.op_type)
            reason = f"unmeasured on {target.name}, so it may not run"
            context.warn(node, Code.UNMEASURED, reason)


def _legal_types(node: ir.Node, context: Context) -> Decision | None:
    signature, target = context.signature(node), context.target
    if signature is None or node.op_type == "Constant":
        return None
    if node.op_type == "Cast":
        return legalize_cast(node, context)
    use = use_of(node, signature, context)

    def accepts(types: Binding, opset: int, exactly: bool) -> bool:
        verdict = target.check(dataclasses.replace(use, opset=opset, types=types))
        if not verdict.runs or not exactly or verdict.exact_bits is None:
            return verdict.runs
        return _is_exact_enough(node, context, types.get("T"), verdict.exact_bits)

    if accepts(use.types, context.opset, not node.meta.get(OPTED_IN)):
        return _within_a_run(node, context, use)
    varying = (type_name(t) for v, t in use.types.items() if len(signature.allowed[v]) > 1)
    what = f"{node.op_type} of {', '.join(dict.fromkeys(varying)) or 'this type'}"
    verdict = target.check(use)
    if verdict.runs:
        why = f"{target.name} does not compute {what} exactly"
    elif verdict.limit:
        why = f"{target.name} runs {what} only {verdict.limit}"
    else:
        why = f"{target.name} does not run {what}"
    remedy = "Export it within that limit." if verdict.limit else "Export it in another type."
    return choose_strategy(Problem(node, context, accepts, Code.TARGET_TYPE, why), remedy)


def _is_exact_enough(node: ir.Node, context: Context, dtype: DataType | None, bits: int) -> bool:
    """A kernel that rounds or saturates large integers may serve its own type, but not another."""
    x = node.inputs[0]
    original = node.meta.get(STANDS_FOR) or element_type(x)
    if original == dtype:
        return True
    if x is None or original is None or dtype != INT64 or node.op_type not in _SUMS:
        return False
    if node.op_type == "ReduceMean" and bits >= DOUBLE_BITS:  # Dividing undoes the sum's rounding.
        return original.bitwidth < dtype.bitwidth
    dims = context.facts.dims(x)
    is_static = dims is not None and None not in dims
    size_bits = math.prod(dim or 0 for dim in dims or ()).bit_length() if is_static else _SIZE_BITS
    return original.bitwidth + size_bits <= bits


def _within_a_run(node: ir.Node, context: Context, use: Use) -> Decision | None:
    """Keep a run of 16-bit operators in float across one that only moves values and could stay."""
    signature = context.signature(node)
    if (
        signature is None
        or not context.editor.unrounded
        or semantics(node) is not Semantics.DATA_MOVEMENT
    ):
        return None
    variable = signature.outputs[0]
    data = signature.operands(node).get(variable, {})
    if not data or use.types[variable] not in FLOATS_16:
        return None
    if not all(node.inputs[index] in context.editor.unrounded for index in data):
        return None
    in_float = dataclasses.replace(use, types={**use.types, variable: FLOAT})
    if not context.target.check(in_float).runs:
        return None
    types = ComputeTypes(dict.fromkeys(data, FLOAT))
    return computed_in(node, context, types, Code.TARGET_TYPE, "its operands are in float")
