"""Removing and merging operators that only change the layout."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.rewriter.builder import Build
from onnx_norm.rewriter.context import Context

# In `graph.meta` of the main graph: it comes straight from PyTorch's exporter.
FRESH_EXPORT = "onnx_norm.fresh_export"


def exported_shape(value: ir.Value | None, context: Context) -> ir.Shape | None:
    """PyTorch has derived the annotations of a fresh export. Those of any other model are hints."""
    is_fresh = context.model.graph.meta.get(FRESH_EXPORT)
    return context.facts.annotated_shape(value) if is_fresh else context.facts.shape(value)


def _has_shape_of(value: ir.Value, other: ir.Value, context: Context) -> bool:
    shape = exported_shape(value, context)
    return (
        shape is not None
        and not shape.has_unknown_dim()
        and shape == exported_shape(other, context)
    )


def remove_no_op(node: ir.Node, context: Context) -> Build | None:
    """Look through a run of reshapes too, as one often undoes another."""
    x, result = node.inputs[0] if node.inputs else None, node.outputs[0]
    if x is None:
        return None
    if node.op_type == "Identity" or (node.op_type == "Concat" and len(node.inputs) == 1):
        return lambda _: x
    if has_trait(node, Trait.RESHAPES):
        same = [v for v in _before_reshapes(x) if _has_shape_of(v, result, context)]
        return (lambda _: same[-1]) if same else None
    if node.op_type in ("Mul", "Div"):
        factor = context.facts.scalar(node.inputs[1])
        return (lambda _: x) if factor is not None and factor == 1 else None
    if node.op_type == "Slice":
        steps = node.inputs[4] if node.inputs[4:] else None
        forwards = np.ones(1) if steps is None else context.facts.constant(steps)
        if forwards is None or (forwards < 0).any():
            return None
    elif node.op_type not in ("Expand", "Tile"):
        return None
    return (lambda _: x) if _has_shape_of(x, result, context) else None


def _before_reshapes(value: ir.Value) -> list[ir.Value]:
    found = [value]
    while (node := found[-1].producer()) and has_trait(node, Trait.RESHAPES):
        assert node.inputs[0] is not None
        found.append(node.inputs[0])
    return found


def merge_reshapes(node: ir.Node, context: Context) -> Build | None:
    """A run of reshapes whose result has at most one dynamic dimension is one, to a constant."""
    x, shape = (
        node.inputs[0] if node.inputs else None,
        exported_shape(node.outputs[0], context),
    )
    if not has_trait(node, Trait.RESHAPES) or x is None or shape is None:
        return None
    dims = [dim if isinstance(dim, int) else -1 for dim in shape]
    *between, first = _before_reshapes(x)
    is_computed = node.op_type == "Reshape" and node.inputs[1] and not stored_tensor(node.inputs[1])
    if not (between or is_computed) or dims.count(-1) > 1 or 0 in dims:
        return None
    return lambda b: b.op("Reshape", first, shape=dims)


def merge_transposes(node: ir.Node, context: Context) -> Build | None:
    x = node.inputs[0] if node.op_type == "Transpose" else None
    if x is None or not (order := node.attributes.get_ints("perm")):
        return None
    inner = x.producer()
    if inner and inner.op_type == "Transpose" and (first := inner.attributes.get_ints("perm")):
        return lambda b: b.op("Transpose", inner.inputs[0], perm=[first[axis] for axis in order])
    return (lambda _: x) if list(order) == sorted(order) else None
