"""What is known of each entry of a list of sizes or scales that a model puts together."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import INT32, INT64, element_type
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS, Facts

# Exporters take a few steps from a shape to a list of sizes.
_MOST_STEPS = 8


class SizeOf(NamedTuple):
    value: ir.Value
    axis: int


# None if nothing is known.
Entry: TypeAlias = float | SizeOf | None


def entries(value: ir.Value, facts: Facts, steps: int = _MOST_STEPS) -> list[Entry] | None:
    """Returns those of a scalar or a vector, or None if not even their number is known."""
    if (array := facts.constant(value, MAX_SHAPE_ELEMENTS)) is not None:
        return list(array.ravel().tolist())
    dims, node = facts.dims(value), value.producer()
    if dims is None or len(dims) > 1:
        return None
    if steps and node and not node.domain and (found := _through(node, facts, steps - 1)):
        return found
    [length] = dims or [1]
    return None if length is None or length > MAX_SHAPE_ELEMENTS else [None] * length


def _through(node: ir.Node, facts: Facts, steps: int) -> list[Entry] | None:
    if not node.inputs or (x := node.inputs[0]) is None:
        return None
    if node.op_type == "Shape":
        dims = enumerate(facts.dims(x) or ())
        sizes: list[Entry] = [SizeOf(x, axis) if size is None else size for axis, size in dims]
        return sizes[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
    if node.op_type == "Concat":
        parts = [part and entries(part, facts, steps) for part in node.inputs]
        return None if None in parts else [entry for part in parts for entry in part or ()]
    is_index = {element_type(x), element_type(node.outputs[0])} <= {INT32, INT64}
    if node.op_type in ("Identity", "Reshape", "Squeeze", "Unsqueeze") or (
        node.op_type == "Cast" and is_index
    ):
        return entries(x, facts, steps)
    if node.op_type in ("Gather", "Slice") and (listed := entries(x, facts, steps)):
        [chosen, *_] = facts.evaluated(node, {x: np.arange(len(listed))})
        return None if chosen is None else [listed[int(position)] for position in chosen.flat]
    return None
