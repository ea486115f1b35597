"""Limits of a target that go away once something is computed here."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import Array, element_type
from lowering.common.intervals import Interval
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.limits import MAX_FOLDED_ELEMENTS
from onnx_norm.passes.strategies import Problem
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.rewriter.expr import Expr, building
from onnx_norm.targets.patterns import Pattern
from onnx_norm.targets.rows import CONSTANT
from onnx_norm.types.semantics import Semantics, semantics


def fold_operands(p: Problem) -> Decision | None:
    """For operands that must be stored, and are computed from constants."""
    if CONSTANT not in p.limits:
        return None
    rows = p.context.target.rows(p.node.op_type, p.context.opset) or ()
    wanted = {name for row in rows for name in row.constant}
    arrays = {
        index: array
        for index, x in enumerate(p.node.inputs)
        if x is not None and p.signature.input_name(index) in wanted and stored_tensor(x) is None
        if (array := p.context.facts.constant(x)) is not None
    }
    if not arrays:
        return None
    return Rewrite(
        p.code,
        f"its constant operands are stored, because {p.why}",
        lambda b: b.like(
            p.node,
            *(_stored(b, arrays[i]) if i in arrays else x for i, x in enumerate(p.node.inputs)),
        ),
    )


def fold_empty(p: Problem) -> Decision | None:
    """For a node whose results are empty, or that reads only empty tensors and constants."""
    if not {Pattern.EMPTY_RESULT, Pattern.EMPTY_TENSORS}.intersection(p.limits):
        return None
    facts, node = p.context.facts, p.node
    if node.op_type in ("Squeeze", "Transpose", "Unsqueeze") and (
        decision := _empty_in_new_axes(p)
    ):
        return decision
    arrays = [_if_empty(value, p) for value in node.outputs]
    if any(array is None for array in arrays) and not has_trait(node, Trait.RANDOM):
        operands = {x: _if_empty(x, p) for x in node.inputs if x is not None}
        arrays = facts.evaluated(node, {x: a for x, a in operands.items() if a is not None})
    known = [array for array in arrays if array is not None]
    if len(known) < len(arrays) or sum(array.size for array in known) > MAX_FOLDED_ELEMENTS:
        return None
    reason = f"replaced by its constant result, because {p.why}"
    return Rewrite(p.code, reason, lambda b: [_stored(b, array) for array in known])


def _empty_in_new_axes(p: Problem) -> Decision | None:
    """Its dynamic sizes are those of its operand."""
    x, dims = p.node.inputs[0], p.context.facts.dims(p.node.outputs[0]) or []
    given = (x and p.context.facts.dims(x)) or []
    order: Sequence[int] = range(len(given))
    if p.node.op_type == "Transpose":
        order = p.node.attributes.get_ints("perm", order[::-1])
    dynamic = [axis for axis in order if given[axis] is None]
    if 0 not in dims or not dynamic or len(dynamic) != dims.count(None):
        return None

    def empty(x: Expr) -> Expr:
        sizes = map(x.size, dynamic)
        return x.zeros(*(next(sizes) if size is None else size for size in dims))

    return Rewrite(p.code, f"replaced by an empty tensor, because {p.why}", building(empty, x))


def fold_wide_integers(node: ir.Node, context: Context) -> Decision | None:
    """A consumer may cut a stored integer to the type that it holds before it folds the node."""
    facts, target = context.facts, context.target
    is_moved = semantics(node) is Semantics.DATA_MOVEMENT and node.op_type != "Equal"
    if not target.held_as or is_moved or not all(map(facts.is_constant, node.outputs)):
        return None

    def is_cut(value: ir.Value) -> bool:
        held = target.held_narrower(element_type(value))
        array = facts.constant(value) if held and held.is_integer() else None
        return array is not None and not Interval.of_array(array) <= Interval.of_type(held)

    if not any(map(is_cut, filter(None, node.inputs))):
        return None
    known = [array for array in map(facts.constant, node.outputs) if array is not None]
    if len(known) < len(node.outputs):
        return None
    reason = f"replaced by its constant result, because {target.name} cuts a stored operand"
    return Rewrite(Code.TARGET_TYPE, reason, lambda b: [_stored(b, array) for array in known])


def _if_empty(value: ir.Value, p: Problem) -> Array | None:
    dims, dtype = p.context.facts.dims(value), element_type(value)
    if dims is None or dtype is None or None in dims or 0 not in dims:
        return None
    return np.zeros([dim or 0 for dim in dims], dtype.numpy())


def _stored(b: NodeBuilder, array: Array) -> ir.Value:
    return b.constant(array, DataType.from_numpy(array.dtype))
