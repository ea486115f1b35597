"""Converters for axes and indices, which may count from the end only from opset 11."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOAT, INT64
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.opsets.call import Call, Crossing, Replacement


def from_the_front(call: Call, at: Crossing) -> Call:
    if (axis := call.attributes.get("axis", 0)) < 0:
        return call.with_attributes(axis=axis + at.rank(call))
    if min(axes := call.attributes.get("axes", ()), default=0) < 0:
        rank = at.rank(call) + (len(axes) if call.op_type == "Unsqueeze" else 0)
        return call.with_attributes(axes=sorted(a + rank if a < 0 else a for a in axes))
    return call


def slice_axes(call: Call, at: Crossing) -> Call:
    if call.operand(3) is None or ((axes := at.required_constant(call, 3)) >= 0).all():
        return call
    return call.with_operand(3, np.where(axes < 0, axes + at.rank(call), axes))


def scan_axes(call: Call, at: Crossing) -> Call:
    for name in ("scan_input_axes", "scan_output_axes"):
        if min(call.attributes.get(name, ()), default=0) < 0:
            raise at.lacks(f"negative '{name}'")
    return call


def top_k_axis(call: Call, at: Crossing) -> Call:
    """Sorted results will do where any order would. The last axis was always -1."""
    call = call.without("sorted")
    return call if at.attribute(call, "axis") == -1 else from_the_front(call, at)


def gather_indices(call: Call, at: Crossing) -> Call | Replacement:
    if _is_never_negative(call, 1, at):
        return call
    axis, dims = at.attribute(call, "axis"), at.dims(call.operand(0))
    size = None if dims is None else dims[axis]
    if size is not None and (known := at.constant(call.operand(1))) is not None:
        return call.with_operand(1, np.where(known < 0, known.astype(np.int64) + size, known))
    front = axis + at.rank(call) if axis < 0 else axis

    def build(b: NodeBuilder) -> list[ir.Value]:
        if size is None:
            count = b.op("Gather", b.op("Shape", call.value(0)), b.constant(front, INT64))
        else:
            count = b.constant(size, INT64)
        return at.onward(b, call.with_operand(1, _wrapped(b, call.value(1), count)))

    return build


def one_hot_indices(call: Call, at: Crossing) -> Call | Replacement:
    if (axis := at.attribute(call, "axis")) < -1:
        call = call.with_attributes(axis=axis + at.rank(call) + 1)
    if _is_never_negative(call, 0, at):
        return call

    def build(b: NodeBuilder) -> list[ir.Value]:
        depth = b.op("Reshape", b.cast(call.value(1), INT64), b.constant([], INT64))
        # ONNX Runtime would wrap again an index that is still negative, so it goes past the end.
        indices = _wrapped(b, call.value(0), depth)
        indices = b.op("Where", _is_negative(b, indices), depth, indices)
        return at.onward(b, call.with_operand(0, indices))

    return build


def _is_never_negative(call: Call, index: int, at: Crossing) -> bool:
    known = at.constant(call.operand(index))
    return not at.dtype(call, index).is_signed() if known is None else bool((known >= 0).all())


def _wrapped(b: NodeBuilder, indices: ir.Value, count: ir.Value) -> ir.Value:
    """Without Where, which came in opset 9."""
    indices = b.cast(indices, INT64)
    return b.op("Add", indices, b.op("Mul", b.cast(_is_negative(b, indices), INT64), count))


def _is_negative(b: NodeBuilder, indices: ir.Value) -> ir.Value:
    """Less takes only floats before opset 9."""
    return b.op("Less", b.cast(indices, FLOAT), b.constant(0, FLOAT))
