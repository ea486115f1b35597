"""Patterns in branches, loops and recurrent layers."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.graphs import nested_graphs, subgraphs
from onnx_norm.analysis.control_shapes import LoopParts
from onnx_norm.targets.patterns.registry import Pattern, PatternSite, pattern

_RESIZING = """Compress Concat Expand Gather NonZero Pad Range Resize Slice Split Tile TopK
    Unique"""


@pattern(Pattern.GROWING_STATE, "Loop", "if what it carries keeps its shape")
def _growing_state(site: PatternSite) -> bool:
    if (loop := LoopParts.of(site.node)) is None:
        return False
    shapes = [site.facts.shape(value) for value in loop.carried]
    if all(shape is not None and ir.SymbolicDim(None) not in list(shape) for shape in shapes):
        return False
    nodes = (node for graph in nested_graphs(loop.body) for node in graph)
    return any(node.op_type in _RESIZING.split() for node in nodes)


@pattern(Pattern.MIXED_ACTIVATIONS, "GRU LSTM RNN", "with the same activations in both directions")
def _mixed_activations(site: PatternSite) -> bool:
    names = site.node.attributes.get_strings("activations", ())
    is_two_way = site.node.attributes.get_string("direction", "") == "bidirectional"
    return is_two_way and names[: len(names) // 2] != names[len(names) // 2 :]


@pattern(Pattern.STACKING_WHILE_LOOP, "Loop", "with a fixed count if it has scan outputs")
def _stacking_while_loop(site: PatternSite) -> bool:
    body = site.node.attributes["body"].as_graph()
    if len(body.outputs) < len(body.inputs):  # It has only the condition and the carried values.
        return False
    goes_on = body.outputs[0]
    while (node := goes_on.producer()) and node.op_type == "Identity" and node.inputs[0]:
        goes_on = node.inputs[0]
    starts = site.operand(1) is None or bool(site.constant(1))
    return site.operand(0) is None or not starts or goes_on is not body.inputs[1]


@pattern(Pattern.UNEVEN_BRANCHES, "If", "with branches of equal ranks")
def _uneven_branches(site: PatternSite) -> bool:
    ranks = [map(site.facts.rank, branch.outputs) for _, branch in subgraphs(site.node)]
    return any(len({*each} - {None}) > 1 for each in zip(*ranks, strict=False))
