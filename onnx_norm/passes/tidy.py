"""Small faults of form that consumers reject: node order, repeated node names, nameless graphs."""

from __future__ import annotations

import onnx_ir as ir

from onnx_norm.analysis.scopes import all_graphs
from onnx_norm.files.structure import WAS_SORTED
from onnx_norm.passes.edits import Names
from onnx_norm.report import Change, Code, Report


def tidy(model: ir.Model, report: Report) -> None:
    reasons = []
    if model.graph.meta.get(WAS_SORTED):
        reasons.append("nodes were sorted, so that each follows its operands")
    renamed, bodies = 0, {function.graph for function in model.functions.values()}
    for graph in all_graphs(model):
        if not graph.name and graph not in bodies:
            graph.name = "graph"
            reasons.append("a graph had no name, and got one")
        renamed += _rename_repeats(graph)
    if renamed:
        reasons.append(f"{renamed} repeated node names got a suffix, as ONNX Runtime rejects them")
    report.changes += [Change(code=Code.STRUCTURE, reason=reason) for reason in reasons]


def _rename_repeats(graph: ir.Graph) -> int:
    named = [node for node in graph if node.name]
    firsts = {node.name: node for node in reversed(named)}
    names = Names(set(firsts))
    repeats = [node for node in named if firsts[node.name] is not node]
    for node in repeats:
        node.name = names.fresh(str(node.name))
    return len(repeats)
