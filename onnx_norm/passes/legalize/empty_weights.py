"""Stored empty tensors, for a consumer that loses their shapes."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import Builder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.targets.patterns import Pattern

# An empty list in one of these stands for a scalar's shape, or for an operand that is left out.
_LISTS = ("axes", "ends", "pads", "repeats", "roi", "scales", "shape", "sizes", "starts", "steps")


def compute_empty_weights(node: ir.Node, context: Context) -> Decision | None:
    signature = context.signature(node)
    if Pattern.EMPTY_WEIGHTS not in context.target.avoid or signature is None:
        return None
    empty = {
        x: tensor
        for index, x in enumerate(node.inputs)
        if x is not None and (tensor := stored_tensor(x)) is not None and not tensor.size
        if signature.input_name(index) not in _LISTS and node.op_type != "ConstantOfShape"
    }
    if not empty or any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values()):
        return None

    def computed(b: Builder, tensor: ir.TensorProtocol) -> ir.Value:
        shape = b.constant(tensor.shape.numpy(), ir.DataType.INT64)
        return b.op("ConstantOfShape", shape, value=ir.tensor(np.zeros(1, tensor.dtype.numpy())))

    return Rewrite(
        Code.TARGET_FORM,
        f"an empty operand is computed, because {context.target.name} loses a stored one's shape",
        lambda b: b.like(node, *(computed(b, empty[x]) if x in empty else x for x in node.inputs)),
    )
