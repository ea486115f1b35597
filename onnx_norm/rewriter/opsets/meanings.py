"""Converters for operators that compute something else, or more, under the same name."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOAT, FLOATS, element_type
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.opsets.call import Call, Crossing, Replacement, Untranslatable
from onnx_norm.rewriter.opsets.precision import in_one_type

_OLD_HAMMING = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}


def along_rows_up(call: Call, at: Crossing) -> Call | Replacement:
    """Before opset 13, Softmax and its kin treat all axes from `axis` on as one."""
    x, axis = call.value(0), at.attribute(call, "axis")
    if axis == -1 or axis + 1 == at.facts.rank(x):
        return call.with_attributes(axis=axis)
    return lambda b: [b.reshape_like(b.op(call.op_type, b.op("Flatten", x, axis=axis), axis=1), x)]


def along_rows_down(call: Call, at: Crossing) -> Call | Replacement:
    x, axis = call.value(0), at.attribute(call, "axis")
    if axis == -1 or axis + 1 == (rank := at.rank(call)):
        return call.with_attributes(axis=axis)
    swap = list(range(rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]

    def build(b: NodeBuilder) -> list[ir.Value]:
        rows = b.op("Transpose", x, perm=swap)
        return [b.op("Transpose", b.op(call.op_type, rows, axis=rank - 1), perm=swap)]

    return build


def without_broadcasting(call: Call, at: Crossing) -> Call:
    first, *others = (at.facts.shape_apart(call.value(i)) for i in range(len(call.inputs)))
    if others and (first is None or first.has_unknown_dim() or any(s != first for s in others)):
        raise at.lacks(f"{call.op_type} of shapes that may differ")
    return call


def branches_of_one_shape(call: Call, at: Crossing) -> Call:
    branches = (call.attributes[name].outputs for name in ("then_branch", "else_branch"))
    for pair in zip(*branches, strict=False):
        shapes = [value.shape for value in pair if value.shape is not None]
        if len({shape.numpy() for shape in shapes if shape.is_static()}) > 1:
            raise at.lacks("If whose branches give different shapes")
    return call


def batch_norm_by_channel(call: Call, at: Crossing) -> Call:
    if not at.attribute(call, "spatial"):
        raise at.lacks("BatchNormalization with statistics for each element")
    return call.without("spatial")


def batch_norm_with_channels(call: Call, at: Crossing) -> Call:
    if at.facts.rank(call.value(0)) == 1:
        raise at.lacks("BatchNormalization of a vector")
    return call


def batch_norm_up(call: Call, at: Crossing) -> Call:
    """Before opset 14, more than one result means training, by statistics that are not defined."""
    if call.results > 1:
        raise Untranslatable(f"opset {at.opset} gives other statistics of a batch")
    return call


def batch_norm_down(call: Call, at: Crossing) -> Call | Replacement:
    if at.attribute(call, "training_mode"):
        raise at.lacks("attribute 'training_mode'")
    return in_one_type(call.without("training_mode"), at)


def without_mask(call: Call, at: Crossing) -> Call:
    """Dropout's mask has the data's type before opset 10, and no defined value before 12."""
    if call.results - call.unread > 1:
        raise Untranslatable(f"Dropout has another mask in opset {at.opset}")
    return call if call.results == 1 else replace(call, results=1, unread=0)


def dropout_up(call: Call, at: Crossing) -> Call:
    """With no `training_mode`, the ratio has no effect."""
    return without_mask(call, at).without("ratio")


def dropout_down(call: Call, at: Crossing) -> Call:
    if call.operand(2) is not None and at.required_constant(call, 2).any():
        raise at.lacks("Dropout in training mode")
    return without_mask(call, at).with_operand(2, None).with_operand(1, None).without("seed")


def attention_up(call: Call, at: Crossing) -> Call | Replacement:
    """A mask with one column is broadcast over the keys in opset 23, and padded from 24."""
    if _masks_every_key(call, at):
        return call

    def build(b: NodeBuilder) -> list[ir.Value]:
        count = b.op("Shape", call.value(1), start=-2, end=-1)
        if call.operand(4) is not None:
            count = b.op("Add", count, b.op("Shape", call.value(4), start=-2, end=-1))
        return at.onward(b, call.with_operand(3, b.op("Expand", call.value(3), count)))

    return build


def attention_down(call: Call, at: Crossing) -> Call:
    if not _masks_every_key(call, at):
        raise at.lacks("Attention with a mask that may be shorter than the keys")
    return call


def _masks_every_key(call: Call, at: Crossing) -> bool:
    if call.operand(3) is None:
        return True
    mask, keys = at.dims(call.operand(3)), at.dims(call.operand(1))
    past = [0, 0] if call.operand(4) is None else at.dims(call.operand(4))
    if not mask or not keys or not past or keys[-2] is None or past[-2] is None:
        return False
    return mask[-1] == keys[-2] + past[-2]


def shift_within_width(call: Call, at: Crossing) -> Call | Replacement:
    """Only from opset 28 is a shift by the type's width or more defined, as 0."""
    dtype, amounts = at.dtype(call), at.constant(call.operand(1))
    if dtype.is_signed():
        raise at.lacks("BitShift of signed integers")
    if amounts is not None and (amounts < dtype.bitwidth).all():
        return call

    def build(b: NodeBuilder) -> list[ir.Value]:
        is_within = b.op("Less", call.value(1), b.constant(dtype.bitwidth, dtype))
        return [b.op("Where", is_within, *at.onward(b, call), b.constant(0, dtype))]

    return build


def mod_down(call: Call, at: Crossing) -> Call | Replacement:
    if at.attribute(call, "fmod") or at.dtype(call) not in FLOATS:
        return call
    return lambda b: [floored_mod(b, call.value(0), call.value(1))]


def floored_mod(b: NodeBuilder, *operands: ir.Value | None) -> ir.Value:
    """The remainder of floats, with the divisor's sign even if it is zero."""
    x, y = operands
    rest, sign = b.op("Mod", x, y, fmod=1), b.op("Sign", y)
    zero = b.constant(0, element_type(x) or FLOAT)
    is_opposite = b.op("Less", b.op("Mul", rest, sign), zero)
    floored = b.op("Where", is_opposite, b.op("Add", rest, y), rest)
    return b.op("Mul", b.op("Abs", floored), sign)


def gemm_of_matrices(call: Call, at: Crossing) -> Call:
    """From opset 29, A may have any rank, and a `beta` of 0 hides even a NaN in C."""
    if at.facts.rank(call.value(0)) != 2:
        raise at.lacks("Gemm of other than matrices")
    return call.with_operand(2, None) if at.attribute(call, "beta") == 0 else call


def hamming_up(call: Call, at: Crossing) -> Call:
    return call.with_attributes(**_OLD_HAMMING)


def hamming_down(call: Call, at: Crossing) -> Call:
    if any(at.attribute(call, name) != value for name, value in _OLD_HAMMING.items()):
        raise at.lacks("HammingWindow with these coefficients")
    return call.without(*_OLD_HAMMING)
