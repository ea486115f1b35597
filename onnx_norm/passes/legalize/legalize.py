"""Rewrite a valid graph into what the target runs."""

from __future__ import annotations

import math

import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.passes.compute_types import Carrier, carried
from onnx_norm.passes.legalize.cast_chains import route_cast
from onnx_norm.passes.legalize.forms import avoid_forms
from onnx_norm.passes.legalize.unusable import cross_subgraphs
from onnx_norm.passes.repair.walk import make_valid
from onnx_norm.passes.strategies import binding, route
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import CONSENTED, Decision, settle
from onnx_norm.rewriter.editor import STANDS_FOR
from onnx_norm.targets.target import Binding
from onnx_norm.types.elements import BOOL, FLOAT, HALVES, INT64, element_type, type_name
from onnx_norm.types.semantics import Semantics, semantics

# An inexact kernel is taken to go through double, which holds integers of this many bits.
_DOUBLE_BITS = 53
# No tensor in memory has more elements than this.
_SIZE_BITS = 37
_SUMS = frozenset({"ReduceL1", "ReduceMean", "ReduceSum"})


def legalize(context: Context) -> None:
    target = context.target
    if target.operators or target.casts or target.unusable_types or target.avoid:
        for node in context.nodes():
            cross_subgraphs(node, context)
            settle(node, context, (make_valid, _legal_types, avoid_forms))
        for cast in context.nodes("Cast"):
            if element_type(cast.outputs[0]) in target.unusable_types:
                context.editor.release(cast.outputs[0])


def note_unmeasured(context: Context) -> None:
    """Say, once for each, which operators the target's file is silent on."""
    target, seen = context.target, {"Cast"} if context.target.casts else set()
    for node in context.nodes() if target.operators else ():
        if node.op_type not in seen and target.rows(node.op_type, context.opset) is None:
            seen.add(node.op_type)
            reason = f"unmeasured on {target.name}, so it may not run"
            context.warn(node, Code.UNMEASURED, reason)


def _legal_types(node: ir.Node, context: Context) -> Decision | None:
    known, target = context.signature(node), context.target
    if known is None or node.op_type == "Constant":
        return None
    if node.op_type == "Cast":
        return route_cast(node, context)
    types = binding(node, known)
    # Rows are measured without a reduction, and ONNX Runtime has few in these types.
    is_scatter = node.op_type.startswith("Scatter") and node.op_type in target.operators
    combines = is_scatter and semantics(node) is not Semantics.MOVES

    def accepts(candidate: Binding, opset: int, exactly: bool) -> bool:
        runs = target.runs(node.op_type, opset, candidate)
        if combines and candidate.get("T") in (BOOL, *HALVES):
            return False
        return runs and (not exactly or _is_exact_enough(node, context, candidate.get("T")))

    if accepts(types, context.opset, not node.meta.get(CONSENTED)):
        return _within_a_run(node, context, types)
    names = ", ".join(
        dict.fromkeys(type_name(t) for v, t in types.items() if len(known.allowed[v]) > 1)
    )
    if target.runs(node.op_type, context.opset, types):
        why = f"{target.name} does not compute {node.op_type} of {names} exactly"
    else:
        why = f"{target.name} does not run {node.op_type} of {names or 'this type'}"
    return route(node, context, accepts, Code.TARGET_TYPE, why)


def _is_exact_enough(node: ir.Node, context: Context, dtype: DataType | None) -> bool:
    """A kernel that rounds or saturates large integers may serve its own type, but not another."""
    if dtype not in context.target.inexact.get(node.op_type, ()):
        return True
    x = node.inputs[0]
    original = node.meta.get(STANDS_FOR) or element_type(x)
    if original == dtype:
        return True
    if x is None or original is None or dtype != INT64 or node.op_type not in _SUMS:
        return False
    if node.op_type == "ReduceMean":  # The division takes the sum's rounding away again.
        return original.bitwidth < dtype.bitwidth
    dims = context.facts.dims(x)
    is_static = dims is not None and None not in dims
    size_bits = math.prod(dim or 0 for dim in dims or ()).bit_length() if is_static else _SIZE_BITS
    return original.bitwidth + size_bits <= _DOUBLE_BITS


def _within_a_run(node: ir.Node, context: Context, types: Binding) -> Decision | None:
    """Keep a run of 16-bit operators in float across one that only moves values and could stay."""
    known = context.signature(node)
    if known is None or not context.editor.unrounded or semantics(node) is not Semantics.MOVES:
        return None
    variable = known.outputs[0]
    data = known.operands(node).get(variable, {})
    if not data or types[variable] not in HALVES:
        return None
    if not all(node.inputs[index] in context.editor.unrounded for index in data):
        return None
    if not context.target.runs(node.op_type, context.opset, {**types, variable: FLOAT}):
        return None
    carrier = Carrier(dict.fromkeys(data, FLOAT))
    return carried(node, context, carrier, Code.TARGET_TYPE, "its operands are")
