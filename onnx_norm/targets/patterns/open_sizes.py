"""Patterns in sizes that are 0, or that are left open until the model runs."""

from __future__ import annotations

import onnx_ir as ir

from onnx_norm.targets.patterns.registry import Pattern, PatternSite, pattern
from onnx_norm.targets.patterns.values import data_values

# The operand whose last size a consumer must know: as a rule, it decides the result's rank.
LIST_POSITIONS = {
    "ConstantOfShape": 0, "Expand": 1, "GatherND": 1, "OneHot": 2, "Reshape": 1, "ScatterND": 1,
    "Split": 1, "Squeeze": 1, "Tile": 1, "Unsqueeze": 1,
}  # fmt: skip


@pattern(
    Pattern.EMPTY_RESULT, "Expand Gather GatherElements Shape Tile", "if its result is not empty"
)
def _empty_result(site: PatternSite) -> bool:
    dims = site.facts.dims(site.node.outputs[0]) or []
    return 0 in dims and None not in dims


@pattern(Pattern.EMPTY_ROWS, "Flatten", "if the axes that it merges into rows are not empty")
def _empty_rows(site: PatternSite) -> bool:
    merged = site.dims(0)[: site.node.attributes.get_int("axis", 1)]
    return len(merged) > 1 and not all(merged)


@pattern(Pattern.EMPTY_SUMS, "Gemm MatMul", "with sums of one term or more")
def _empty_sums(site: PatternSite) -> bool:
    left, right = site.dims(0), site.dims(1)[-2:]
    is_swapped = [site.node.attributes.get_int(name, 0) for name in ("transA", "transB")]
    return bool(left and right) and 0 in (left[is_swapped[0] - 1], right[is_swapped[1]])


@pattern(Pattern.IDLE_LAYER, "GRU LSTM RNN", "with at least one step, or no initial state")
def _idle_layer(site: PatternSite) -> bool:
    has_steps = any(site.dims(0)[site.node.attributes.get_int("layout", 0) :][:1])
    is_read = any(y.uses() or y.is_graph_output() for y in site.node.outputs[1:])
    return is_read and not has_steps and any(site.node.inputs[5:7])


@pattern(Pattern.OPEN_LENGTH, " ".join(LIST_POSITIONS), "with a list whose length is static")
def _open_length(site: PatternSite) -> bool:
    """The length of a list of sizes follows from ranks, even where we cannot work it out."""
    position = LIST_POSITIONS[site.node.op_type]
    if (listed := site.operand(position)) is None:
        finds_axes = site.node.op_type == "Squeeze" and "axes" not in site.node.attributes
        return finds_axes and None in site.dims(0)
    if site.dims(position) == [0] and listed.is_graph_input():  # A declared 0 may count as dynamic.
        return True
    return site.dims(position)[-1:] == [None] and listed in data_values(site.facts)


@pattern(Pattern.UNEVEN_GATHER, "GatherElements", "with sizes that are proved equal off its axis")
def _uneven_gather(site: PatternSite) -> bool:
    data, indices = site.node.inputs
    source = indices.producer() if indices else None
    if source and source.op_type in ("ArgMax", "ArgMin", "TopK") and source.inputs[0] is data:
        return False
    ours, theirs = (site.facts.shape_apart(x) or () for x in (data, indices))
    axis = site.node.attributes.get_int("axis", 0)
    pairs = enumerate(zip(ours, theirs, strict=False))
    return any(a != b or a == ir.SymbolicDim(None) for n, (a, b) in pairs if n != axis % len(ours))
