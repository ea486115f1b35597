"""Small faults of form that consumers reject: node order, and repeated or missing names."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.graphs import all_graphs, defined_values
from onnx_norm.files.preserve import preserved
from onnx_norm.files.structure import COPIED_OUTPUTS, WAS_SORTED
from onnx_norm.report import Change, Code, Report
from onnx_norm.rewriter.workspace import Names
from onnx_norm.types.domains import MICROSOFT

_VARIADIC = frozenset({"If", "Loop", "Scan", "SequenceMap", "Split"})


def tidy(model: ir.Model, report: Report) -> None:
    reasons = []
    if model.graph.meta.get(WAS_SORTED):
        reasons.append("nodes were sorted, so that each follows its operands")
    if copied := model.graph.meta.get(COPIED_OUTPUTS):
        reasons.append(f"{copied} outputs of subgraphs were outer values, and got an Identity")
    if MICROSOFT not in model.opset_imports:
        if any(node.domain == MICROSOFT for node in model.graph.all_nodes()):
            model.opset_imports[MICROSOFT] = 1
            reasons.append(f"it used {MICROSOFT} without importing it")
    renamed, bodies = 0, {function.graph for function in model.functions.values()}
    for graph in all_graphs(model):
        if not graph.name and graph not in bodies:
            graph.name = "graph"
            reasons.append("a graph had no name, and got one")
        renamed += _rename_repeats(graph)
    if renamed:
        reasons.append(
            f"{renamed} repeated node names got a suffix, because ONNX Runtime rejects them"
        )
    if named := _name_counted_results(model):
        reasons.append(
            f"{named} results got a name, because their nodes depend on how many they have"
        )
    report.changes += [Change(code=Code.STRUCTURE, reason=reason) for reason in reasons]


def _rename_repeats(graph: ir.Graph) -> int:
    named = [node for node in graph if node.name]
    firsts = {node.name: node for node in reversed(named)}
    names = Names(set(firsts))
    repeats = [node for node in named if firsts[node.name] is not node]
    for node in repeats:
        node.name = names.fresh(str(node.name))
    return len(repeats)


def _name_counted_results(model: ir.Model) -> int:
    """onnx_ir drops a last result that has no name, and a Split in two would split in one."""
    graphs = list(all_graphs(model))
    counting = [node for graph in graphs for node in graph if _counts_its_results(node)]
    nameless = [value for node in counting for value in node.outputs if not value.name]
    if nameless:
        taken = {value.name for graph in graphs for value in defined_values(graph)}
        names = Names(taken | preserved(model).pinned)
        for value in nameless:
            value.name = names.fresh("unused")
    return len(nameless)


def _counts_its_results(node: ir.Node) -> bool:
    is_training = node.op_type == "BatchNormalization" and "training_mode" in node.attributes
    return not node.domain and (is_training or node.op_type in _VARIADIC)
