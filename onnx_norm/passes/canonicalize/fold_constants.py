"""Computing now what is the same on every run."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_norm.analysis.facts import measured, stored_tensor
from onnx_norm.passes.canonicalize.reshapes import exported_shape
from onnx_norm.rewriter.builder import Build
from onnx_norm.rewriter.context import Context

# A constant that is larger than its operands is stored only up to here.
MAX_GROWN_ELEMENTS = 1 << 16


def fold(node: ir.Node, context: Context) -> Build | None:
    stored = [stored_tensor(value) for value in node.inputs if value is not None]
    if node.op_type == "Constant":
        arrays = [context.facts.constant(node.outputs[0])]
    elif node.op_type in ("Shape", "Size"):
        arrays = [measured(node, exported_shape(node.inputs[0], context))]
    elif None not in stored:
        limit = max([MAX_GROWN_ELEMENTS, *(tensor.size for tensor in stored if tensor)])
        arrays = context.facts.approximate(node, limit)
    else:
        return None
    known = [array for array in arrays if array is not None]
    if len(known) < len(node.outputs):
        return None
    names = [f"{value.name}_folded" for value in node.outputs]
    return lambda b: [
        b.constant(array, ir.DataType.from_numpy(array.dtype), name)
        for array, name in zip(known, names, strict=True)
    ]


def transpose_weight(node: ir.Node, context: Context) -> Build | None:
    """Lazily, so that no second copy of a large model is ever in memory."""
    weight = node.inputs[0] if node.op_type == "Transpose" else None
    if weight is None or (tensor := stored_tensor(weight)) is None or len(weight.uses()) > 1:
        return None
    order = node.attributes.get_ints("perm") or range(len(tensor.shape))[::-1]
    shape = ir.Shape([tensor.shape.numpy()[axis] for axis in order])
    lazy = ir.LazyTensor(
        lambda: ir.Tensor(np.ascontiguousarray(tensor.numpy().transpose(order))),
        tensor.dtype,
        shape,
    )
    return lambda b: b.weight(lazy, f"{weight.name}_transposed")
