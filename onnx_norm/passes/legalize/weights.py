"""Stored tensors that a consumer misreads."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOAT16, INT64
from lowering.common.graphs import subgraphs
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.targets.patterns import Pattern

# An empty list in one of these stands for a scalar's shape, or for an operand that is left out.
_LISTS = ("axes", "ends", "pads", "repeats", "roi", "scales", "shape", "sizes", "starts", "steps")


def compute_empty_weights(node: ir.Node, context: Context) -> Decision | None:
    signature, name = context.signature(node), context.target.name
    if Pattern.EMPTY_WEIGHTS not in context.target.avoid or node.op_type == "ConstantOfShape":
        return None
    empty = {
        x
        for index, x in enumerate(node.inputs)
        if x is not None and (tensor := stored_tensor(x)) is not None and not tensor.size
        if signature is not None and signature.input_name(index) not in _LISTS
    }

    def computed(b: NodeBuilder, tensor: ir.TensorProtocol) -> ir.Value:
        zero = ir.tensor(np.zeros(1, tensor.dtype.numpy()))
        return b.op("ConstantOfShape", b.constant(tensor.shape.numpy(), INT64), value=zero)

    reason = f"an empty operand is computed, because {name} loses a stored one's shape"
    return _replacing(node, empty, computed, reason)


def expose_empty_weights(context: Context) -> None:
    """Gives a reader that can be rewritten to each that the model returns."""
    if Pattern.EMPTY_WEIGHTS not in context.target.avoid:
        return
    why = f"{Code.TARGET_FORM}: {context.target.name} loses the shape of a stored empty tensor"
    graph = context.model.graph
    for index, y in enumerate(graph.outputs):
        if (tensor := stored_tensor(y)) is not None and not tensor.size:
            context.editor.cast_output(graph, index, tensor.dtype, why)


def store_floats_as_bytes(node: ir.Node, context: Context) -> Decision | None:
    """ONNX's parser and `make_tensor` list the bits of small floats in `int32_data`."""
    if Pattern.LISTED_BITS not in context.target.avoid:
        return None
    listed = {
        x
        for x in node.inputs
        if x is not None and isinstance(tensor := stored_tensor(x), ir.TensorProtoTensor)
        if tensor.dtype.is_floating_point() and tensor.dtype != FLOAT16 and tensor.raw.int32_data
    }
    reason = f"a weight is stored as bytes, because {context.target.name} takes its bits for values"
    return _replacing(node, listed, lambda b, old: b.constant(old.numpy(), old.dtype), reason)


def _replacing(
    node: ir.Node,
    weights: Collection[ir.Value],
    replace: Callable[[NodeBuilder, ir.TensorProtocol], ir.Value],
    reason: str,
) -> Decision | None:
    def operand(b: NodeBuilder, x: ir.Value | None) -> ir.Value | None:
        tensor = stored_tensor(x) if x is not None and x in weights else None
        return x if tensor is None else replace(b, tensor)

    if not weights or any(subgraphs(node)):
        return None
    return Rewrite(
        Code.TARGET_FORM, reason, lambda b: b.like(node, *(operand(b, x) for x in node.inputs))
    )
