"""Stacked Clips and Relus with constant bounds become one Clip."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE, FLOAT, STANDARD, Array, element_type, finite_range
from onnx_norm.passes.repair.walk import REPAIR_RULES
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite, rewrite_to_fixed_point

_OPSET_WITH_BOUND_OPERANDS = 11
# Before this, ONNX Runtime has a Relu for double but no Clip.
_OPSET_WITH_DOUBLE_KERNEL = 12


class _Clamp(NamedTuple):
    low: float
    high: float

    def __call__(self, x: float) -> float:
        """The upper bound wins where the two cross, as in Clip."""
        return min(max(x, self.low), self.high)


def compose_clamps(context: Context) -> None:
    for node in context.nodes("Clip", "Relu"):
        rewrite_to_fixed_point(node, context, (*REPAIR_RULES, _compose))


def _compose(node: ir.Node, context: Context) -> Decision | None:
    """Read the inner clamp's operand directly. The inner one stays if something else reads it."""
    if not _is_clamp(node) or not node.inputs[0]:
        return None
    producer, dtype = node.inputs[0].producer(), element_type(node.inputs[0])
    if producer is None or not _is_clamp(producer) or dtype is None or dtype not in STANDARD:
        return None
    if dtype == DOUBLE and context.opset < _OPSET_WITH_DOUBLE_KERNEL:
        return None
    # Before opset 11 the bounds are float attributes, whatever the operand's type.
    bound_type = dtype if context.opset >= _OPSET_WITH_BOUND_OPERANDS else FLOAT
    inner, outer = _clamp(producer, bound_type, context), _clamp(node, bound_type, context)
    if inner is None or outer is None:
        return None
    low, high = outer(min(inner)), outer(inner.high)
    least, greatest = finite_range(bound_type)

    def operand(bound: float, default: float) -> Array | None:
        return None if bound == default else np.array(bound, bound_type.numpy())

    source = producer.inputs[0]
    return Rewrite(
        Code.STACKED_CLAMPS,
        f"composed with the {producer.op_type} before it into Clip({low:g}, {high:g})",
        lambda b: b.op("Clip", source, min=operand(low, least), max=operand(high, greatest)),
    )


def _is_clamp(node: ir.Node) -> bool:
    return node.op_type in ("Clip", "Relu") and not node.domain and bool(node.inputs)


def _clamp(node: ir.Node, dtype: DataType, context: Context) -> _Clamp | None:
    """The node's bounds, if they are constant and not NaN.

    A bound that Clip lacks is the type's last finite value, whereas Relu lets infinity through.
    """
    limits = list(finite_range(dtype))
    if node.op_type == "Relu":
        return _Clamp(0, math.inf if dtype.is_floating_point() else limits[1])
    for index, name in enumerate(("min", "max")):
        limits[index] = node.attributes.get_float(name, limits[index])
        if index + 1 < len(node.inputs) and (value := node.inputs[index + 1]) is not None:
            if (array := context.facts.constant(value, limit=1)) is None or array.size != 1:
                return None
            limits[index] = array.item()
    return None if any(map(math.isnan, limits)) else _Clamp(*limits)
