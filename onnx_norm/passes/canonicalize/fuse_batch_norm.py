"""Folding a BatchNormalization into the Conv before it."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOAT, element_type
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.rewriter.builder import Build
from onnx_norm.rewriter.context import Context


def fuse_batch_norm(node: ir.Node, context: Context) -> Build | None:
    """The new weights are computed in double."""
    x = node.inputs[0] if node.op_type == "BatchNormalization" else None
    conv = x.producer() if x and len(x.uses()) == 1 and not x.is_graph_output() else None
    if conv is None or conv.op_type != "Conv" or conv.domain or element_type(x) != FLOAT:
        return None
    tensors = [stored_tensor(v) for v in (*node.inputs[1:], *conv.inputs[1:]) if v is not None]
    arrays = [tensor.numpy().astype(float) for tensor in tensors if tensor is not None]
    if len(arrays) < len(tensors) or node.attributes.get_int("training_mode") or node.outputs[1:]:
        return None
    scale, shift, mean, variance, weights, *bias = arrays
    factor = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    fused = (
        weights * factor.reshape(-1, *[1] * (weights.ndim - 1)),
        (sum(bias) - mean) * factor + shift,
    )
    return lambda b: b.like(conv, conv.inputs[0], *(b.constant(array, FLOAT) for array in fused))
