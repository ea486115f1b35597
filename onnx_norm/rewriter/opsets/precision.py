"""Converters for changes to the types that an operator computes in."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE, FLOAT, FLOATS, FLOATS_16, INT64, UINT64, element_type
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.opsets.call import Call, Crossing, Replacement
from onnx_norm.types.elements import convert, holds, is_exact_in

# From here on, QuantizeLinear divides in its `precision`, or else in the type of its scale.
OPSET_WITH_PRECISION = 23
_WITHOUT_INFINITY = (DataType.FLOAT8E4M3FNUZ, DataType.FLOAT8E5M2FNUZ)
_WITH_INFINITY = (*FLOATS, DataType.FLOAT8E5M2, DataType.STRING)


def in_one_type(call: Call, at: Crossing) -> Call | Replacement:
    """The older schema ties operands that the newer lets differ. The results keep their types."""
    types = [at.dtype(call, index) for index in range(len(call.inputs))]
    if len(set(zip(at.entered.inputs, types, strict=True))) == len(set(at.entered.inputs)):
        return call
    widths = (*types, INT64) if all(t.is_integer() for t in types) else (*types, FLOAT)
    wide = next((t for t in widths if all(holds(t, other) for other in types)), DOUBLE)
    bound = dict(zip(at.left.inputs, types, strict=True))

    def build(b: NodeBuilder) -> list[ir.Value]:
        inputs = [b.cast(call.value(index), wide) for index in range(len(types))]
        results = at.onward(b, Call(call.op_type, inputs, call.attributes, call.results))
        return [b.cast(y, bound[at.left.output_variable(i)]) for i, y in enumerate(results)]

    return build


def power_in_one_type(call: Call, at: Crossing) -> Call | Replacement:
    base, exponent = at.dtype(call, 0), at.dtype(call, 1)
    known = at.constant(call.operand(1))
    if base != exponent and known is not None and is_exact_in(known, base):
        return call.with_operand(1, convert(known, base))
    if base != exponent and base.is_integer() and exponent.is_integer():
        if UINT64 in (base, exponent):
            raise at.lacks("Pow of integers that no one type holds")
    return in_one_type(call, at)


def cast_up(call: Call, at: Crossing) -> Call | Replacement:
    """Before opset 24, a saturating cast to a FNUZ type takes an infinity to NaN."""
    if not _saturates_infinity(call, at):
        return call

    def build(b: NodeBuilder) -> list[ir.Value]:
        wide = DOUBLE if at.dtype(call) == DOUBLE else FLOAT
        x = b.cast(call.value(0), wide)
        finite = b.op("Where", b.op("IsInf", x), b.constant(np.nan, wide), x)
        return at.onward(b, call.with_operand(0, finite))

    return build


def cast_down(call: Call, at: Crossing) -> Call | Replacement:
    """From opset 24, it takes an infinity to the largest number."""
    call = call.without("round_mode")
    if not _saturates_infinity(call, at):
        return call

    def build(b: NodeBuilder) -> list[ir.Value]:
        wide = DOUBLE if at.dtype(call) == DOUBLE else FLOAT
        largest = float(ml_dtypes.finfo(_cast_type(call, at).numpy()).max)
        ends = b.constant(-largest, wide), b.constant(largest, wide)
        clipped = b.op("Clip", b.cast(call.value(0), wide), *ends)
        return at.onward(b, call.with_operand(0, clipped))

    return build


def _cast_type(call: Call, at: Crossing) -> DataType:
    return DataType(call.attributes["to"]) if call.op_type == "Cast" else at.dtype(call, 1)


def _saturates_infinity(call: Call, at: Crossing) -> bool:
    if call.op_type == "CastLike" and call.value(1).dtype is None:
        return False
    is_saturated = at.attribute(call, "saturate") and _cast_type(call, at) in _WITHOUT_INFINITY
    return bool(is_saturated) and at.opset >= 19 and at.dtype(call) in _WITH_INFINITY


def per_tensor(call: Call, at: Crossing) -> Call:
    if at.dims(call.operand(1)) not in ([], [1]):
        raise at.lacks(f"{call.op_type} with a scale for each slice")
    return call.without("axis")


def quantize_by_zero_point(call: Call, at: Crossing) -> Call:
    """Before opset 21, only the zero point can name the result's type."""
    dtype = DataType(at.attribute(call, "output_dtype") or DataType.UINT8)
    if call.operand(2) is None and dtype != DataType.UINT8:
        dims = at.dims(call.operand(1))
        if dims is None or None in dims or dtype not in at.entered.allowed[at.entered.outputs[0]]:
            return call
        call = call.with_operand(2, np.zeros(np.array(dims, np.int64), dtype.numpy()))
    return call.without("output_dtype")


def quantize_in_precision(call: Call, at: Crossing) -> Call | Replacement:
    """From opset 23, the division is in the scale's type or in `precision`."""
    dtype = DataType(at.attribute(call, "precision") or at.dtype(call, 1))
    if dtype in FLOATS_16:
        raise at.lacks("QuantizeLinear that rounds its quotient to 16 bits")
    return _with_operands_in(dtype, (0, 1), call.without("precision"), at)


def quantize_as_promoted(call: Call, at: Crossing) -> Call:
    """Before opset 23 ONNX does not say, and ONNX Runtime divides 16-bit floats in float."""
    is_narrow = element_type(call.value(1)) in FLOATS_16
    return call.with_attributes(precision=FLOAT) if is_narrow else call


def dequantize_in_precision(call: Call, at: Crossing) -> Call | Replacement:
    """From opset 23, the product is in the scale's type or in `output_dtype`."""
    dtype = DataType(at.attribute(call, "output_dtype") or at.dtype(call, 1))
    return _with_operands_in(dtype, (1,), call.without("output_dtype"), at)


def _with_operands_in(
    dtype: DataType, indices: tuple[int, ...], call: Call, at: Crossing
) -> Call | Replacement:
    if all(at.dtype(call, index) == dtype for index in indices):
        return call
    if dtype not in (FLOAT, *FLOATS_16):
        raise at.lacks(f"{call.op_type} in that precision")

    def build(b: NodeBuilder) -> list[ir.Value]:
        cast = call
        for index in indices:
            cast = cast.with_operand(index, b.cast(call.value(index), dtype))
        return at.onward(b, cast)

    return build
