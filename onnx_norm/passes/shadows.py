"""Names that a subgraph takes over from an outer graph. ONNX forbids that, and consumers differ."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from lowering.common.graphs import all_graphs, defined_values, label, subgraphs
from onnx_norm.files.preserve import preserved
from onnx_norm.report import Change, Code, Refusal
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.workspace import Names


def rename_shadows(context: Context) -> None:
    model, report = context.model, context.report
    roots = (model.graph, *(function.graph for function in model.functions.values()))
    shadows = [found for root in roots for found in _shadows(root, ChainMap(), None)]
    if not shadows:
        return
    taken = {value.name for graph in all_graphs(model) for value in defined_values(graph)}
    names = Names(taken | preserved(model).pinned)
    for owner, inner, outer in shadows:
        where: dict[str, Any] = {"node": label(owner), "op_type": owner.op_type}
        if inner.is_initializer() and not inner.is_graph_input() and _reads(owner, outer):
            reason = (
                f"one subgraph stores its own '{inner.name}' and another reads the outer one, "
                "which ONNX Runtime then takes in both"
            )
            remedy = "Rename the one in the subgraph."
            report.refusals.append(
                Refusal(code=Code.AMBIGUOUS, reason=reason, remedy=remedy, **where)
            )
        if (tensor := inner.const_value) is not None:  # Renaming would rename the caller's tensor.
            inner.const_value = ir.tensor(tensor.numpy())
        old, inner.name = inner.name, names.fresh(str(inner.name))
        reason = f"its subgraph's '{old}' hid an outer value, and is now '{inner.name}'"
        report.changes.append(Change(code=Code.STRUCTURE, reason=reason, **where))


def _shadows(
    graph: ir.Graph, outer: ChainMap[str | None, ir.Value], owner: ir.Node | None
) -> Iterator[tuple[ir.Node, ir.Value, ir.Value]]:
    """Returns each subgraph's node, a value of the subgraph, and the value that this hides."""
    for value in defined_values(graph) if owner else ():
        if value.name and value.name in outer and owner is not None:
            yield owner, value, outer[value.name]
    visible = outer.new_child({v.name: v for v in (*graph.inputs, *graph.initializers.values())})
    for node in graph:
        for _, body in subgraphs(node) if node.attributes else ():
            yield from _shadows(body, visible, node)
        visible.maps[0].update((value.name, value) for value in node.outputs)


def _reads(owner: ir.Node, value: ir.Value) -> bool:
    return any(value in node.inputs for _, body in subgraphs(owner) for node in body.all_nodes())
