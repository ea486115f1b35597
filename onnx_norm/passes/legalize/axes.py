"""An axis out of range, which no rewrite can make sense of."""

from __future__ import annotations

from onnx_norm.passes.strategies import Problem
from onnx_norm.report import Code
from onnx_norm.rewriter.decisions import Decision, Refuse

# Their `axis` is one of the first operand's.
_ALONG_AN_AXIS = """ArgMax ArgMin Compress Concat Gather GatherElements Hardmax
    LayerNormalization LogSoftmax LpNormalization RMSNormalization ScatterElements Softmax
    Split TopK Unique"""


def refuse_missing_axis(p: Problem) -> Decision | None:
    node = p.node
    if node.op_type not in _ALONG_AN_AXIS.split() or "axis" not in node.attributes:
        return None
    axis, shape = node.attributes.get_int("axis", 0), p.context.facts.shape(node.inputs[0])
    if shape is None or -len(shape) <= axis < max(len(shape), 1):
        return None
    reason = f"axis = {axis} is out of range for an operand of rank {len(shape)}"
    return Refuse(Code.INVALID_MODEL, reason, "Mend the model.")
