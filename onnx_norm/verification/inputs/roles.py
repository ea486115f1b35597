"""What a graph does with each input, which decides the values that are worth trying."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOATS, INTEGERS
from lowering.common.graphs import nested_graphs, subgraphs
from onnx_norm.analysis.dataflow import behind, reads_elements
from onnx_norm.analysis.facts import Facts, stored_tensor
from onnx_norm.types.semantics import Semantics, semantics

# A larger constant is a weight, and no threshold.
MAX_THRESHOLD_ELEMENTS = 8
# For each operator, the operands that decide how much memory or time it takes.
_SIZE_OPERANDS = {
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "DFT": (1,),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "Loop": (0,),
    "MaxRoiPool": (1,),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "RoiAlign": (1,),
    "STFT": (1, 3),
    "Tile": (1,),
    "Upsample": (1,),
}
_TESTED_VALUES = {"IsNaN": (math.nan,), "IsInf": (math.inf, -math.inf)}


@dataclass(frozen=True)
class Role:
    # The least size of an axis that the input indexes.
    table_size: int | None
    # Whether large values could make a run endless, or exhaust memory.
    decides_size: bool


def roles(typed: ir.Model) -> dict[ir.Value, Role]:
    nodes = [node for graph in nested_graphs(typed.graph) for node in graph]
    sizes = set(behind((x for node in nodes for x in _sizes(node)), reads_elements))
    facts = Facts.of(typed)
    return {x: Role(_table_size(x, facts), x in sizes) for x in typed.graph.inputs}


def thresholds(*models: ir.Model) -> list[float]:
    """The small constants and numeric attributes. An operator may act otherwise past one."""
    found = set[float]()
    for graph in (graph for model in models for graph in nested_graphs(model.graph)):
        for node in graph:
            found.update(_TESTED_VALUES.get(node.op_type, ()))
            found.update(a.value for a in node.attributes.values() if isinstance(a.value, float))
            for tensor in (stored_tensor(x) for x in node.inputs if x is not None):
                if tensor is None or tensor.size > MAX_THRESHOLD_ELEMENTS:
                    continue
                if tensor.dtype in FLOATS:
                    numbers = tensor.numpy().astype(float)
                    found.update(numbers[np.isfinite(numbers)].tolist())
                elif tensor.dtype in INTEGERS:
                    found.update(tensor.numpy().ravel().tolist())
    return sorted(found, key=str)


def _sizes(node: ir.Node) -> Iterator[ir.Value]:
    positions = _SIZE_OPERANDS.get(node.op_type, ())
    yield from (x for position, x in enumerate(node.inputs) if x and position in positions)
    if node.op_type == "Loop":
        for _, body in subgraphs(node):
            deciding = set(behind(body.outputs[:1], reads_elements))
            if not deciding.isdisjoint(body.inputs[2:]):  # The condition depends on the state.
                yield from node.outputs
            yield from deciding


def _table_size(value: ir.Value, facts: Facts) -> int | None:
    found, pending, seen = [], [value], {value}
    while pending:
        for node, position in pending.pop().uses():
            if node.op_type.startswith(("Gather", "Scatter")) and position == 1 and node.inputs[0]:
                dims = facts.dims(node.inputs[0]) or [None]
                axis = node.attributes.get_int("axis", 0)
                indexed = dims if node.op_type.endswith("ND") else dims[axis:][:1]
                found += [size or 1 for size in indexed]
            elif _passes_on(node, position) and node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])
    return min(found, default=None)


def _passes_on(node: ir.Node, position: int) -> bool:
    if node.op_type in ("Cast", "Concat"):
        return True
    moves = semantics(node) is Semantics.DATA_MOVEMENT and node.op_type not in (
        "Equal",
        "NonZero",
        "OneHot",
    )
    return moves and position == 0 and reads_elements(node)
