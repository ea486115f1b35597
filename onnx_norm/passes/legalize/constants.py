"""Limits of a target that go away once something is computed here."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import Array, element_type
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.limits import MAX_FOLDED_ELEMENTS
from onnx_norm.passes.strategies import Problem
from onnx_norm.rewriter.builder import Builder
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.targets.patterns import Pattern
from onnx_norm.targets.rows import CONSTANT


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
    if Pattern.EMPTY_TENSORS not in p.limits:
        return None
    facts, node = p.context.facts, p.node
    arrays = [_if_empty(value, p) for value in node.outputs]
    if any(array is None for array in arrays) and not has_trait(node, Trait.RANDOM):
        operands = {x: _if_empty(x, p) for x in node.inputs if x is not None}
        arrays = facts.evaluated(node, {x: a for x, a in operands.items() if a is not None})
    known = [array for array in arrays if array is not None]
    if len(known) < len(arrays) or sum(array.size for array in known) > MAX_FOLDED_ELEMENTS:
        return None
    reason = f"replaced by its constant result, because {p.why}"
    return Rewrite(p.code, reason, lambda b: [_stored(b, array) for array in known])


def _if_empty(value: ir.Value, p: Problem) -> Array | None:
    dims, dtype = p.context.facts.dims(value), element_type(value)
    if dims is None or dtype is None or None in dims or 0 not in dims:
        return None
    return np.zeros([dim or 0 for dim in dims], dtype.numpy())


def _stored(b: Builder, array: Array) -> ir.Value:
    return b.constant(array, DataType.from_numpy(array.dtype))
