"""Removing Casts that change nothing."""

from __future__ import annotations

from collections import ChainMap

import onnx_ir as ir

from lowering.common.dtypes import STANDARD, element_type, type_name
from lowering.common.graphs import subgraphs
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Rewrite, apply
from onnx_norm.types.elements import holds


def remove_redundant_casts(context: Context) -> None:
    """Leave one Cast for each value and type, and no detour that a direct Cast can replace."""
    for graph in context.graphs:
        if context.scopes.root(graph) is graph:
            _clean(graph, ChainMap(), context)


def _clean(graph: ir.Graph, earlier: ChainMap[object, ir.Value], context: Context) -> None:
    for node in list(graph):
        if node.op_type == "Cast" and not node.domain:
            _simplify(node, earlier, context)
        elif node.attributes:
            for _, inner in subgraphs(node):
                if inner in context.graphs:
                    _clean(inner, earlier.new_child(), context)


def _simplify(node: ir.Node, earlier: ChainMap[object, ir.Value], context: Context) -> None:
    if len(node.inputs) != 1 or (value := node.inputs[0]) is None or node in context.refused:
        return
    [result] = node.outputs
    dtype = element_type(result)
    source = value
    earliest: ir.Value | None = value
    while earliest and (earliest := _before_detour(earliest, result)) is not None:
        first = element_type(earliest)
        if first == dtype or (first and dtype and context.target.can_cast(first, dtype)):
            source = earliest
    if dtype is None or node.attributes.get_int("to") != dtype:
        return
    # The other attributes matter only for small floats.
    options = [] if dtype in STANDARD else sorted((n, a.value) for n, a in node.attributes.items())
    key = (source, dtype, *options)
    # A cast to a small float saturates, so even one from the same type can change values.
    if dtype in STANDARD and element_type(source) == dtype:
        reason = "removed, because it changes no value"
        decision = Rewrite(Code.REDUNDANT_CAST, reason, lambda _: source)
    elif key in earlier:
        same = earlier[key]
        decision = Rewrite(
            Code.REDUNDANT_CAST, "removed, because it repeats a Cast", lambda _: same
        )
    else:
        earlier[key] = result
        if source is not value:
            _note(node, context, f"cast straight from {type_name(element_type(source))}")
            context.editor.set_operand(node, 0, source)
        return
    if node in context.editor.inserted:
        context.editor.rewrite(node, decision.build, f"{decision.code}: {decision.reason}")
    else:
        apply(decision, node, context)


def _before_detour(middle: ir.Value, result: ir.Value) -> ir.Value | None:
    """The operand of the Cast that gives `middle`, if casting that instead gives the same."""
    producer = middle.producer()
    if producer is None or producer.op_type != "Cast" or producer.domain or not producer.inputs:
        return None
    first, via, last = map(element_type, (producer.inputs[0], middle, result))
    if not (first and via and last) or not {first, last} <= {*STANDARD} or not holds(via, first):
        return None
    # Out of range, a cast from an integer wraps and one from a float need not.
    if (
        via.is_floating_point()
        and first.is_integer()
        and last.is_integer()
        and not holds(last, first)
    ):
        return None
    return producer.inputs[0]


def _note(node: ir.Node, context: Context, reason: str) -> None:
    if node not in context.editor.inserted:
        context.changed(node, Code.REDUNDANT_CAST, reason)
