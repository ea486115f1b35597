"""What an operator does with its values, which decides the types that can stand in for its own."""

from __future__ import annotations

import enum

import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.types.elements import (
    DOUBLE,
    FLOAT,
    FLOAT16,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    holds,
)


class Semantics(enum.Enum):
    """What another type must preserve to give the same result."""

    MOVES = enum.auto()  # Only identity: values are copied, or tested for equality.
    ORDERS = enum.auto()  # Order: values are compared and chosen.
    WRAPS = enum.auto()  # Low bits: sums, products and bitwise logic, modulo a power of two.
    DIVIDES = enum.auto()  # The value, in integer arithmetic: truncation or shifts.
    REAL = enum.auto()  # The value, in floating point.


_OPERATORS = {
    Semantics.MOVES: """
        CenterCropPad Compress Concat DepthToSpace Dropout Equal Expand EyeLike Flatten Gather
        GatherElements GatherND Identity MaxUnpool NonZero OneHot Pad Reshape ReverseSequence
        Scatter Shape Size Slice SpaceToDepth Split Squeeze TensorScatter Tile Transpose Trilu
        Unsqueeze Where""",
    Semantics.ORDERS: """
        ArgMax ArgMin Ceil Clip Floor GlobalMaxPool Greater GreaterOrEqual Hardmax IsInf IsNaN
        Less LessOrEqual Max MaxPool Min ReduceMax ReduceMin Relu Round Sign TopK Unique""",
    Semantics.WRAPS: """
        Add BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Col2Im Conv ConvTranspose CumProd CumSum
        Einsum Gemm MatMul Mul Neg ReduceProd ReduceSum ReduceSumSquare Sub Sum""",
    Semantics.DIVIDES: "Abs BitShift Div Mod PRelu Pow Range ReduceL1 ReduceMean",
}
_SEMANTICS = {name: kind for kind, names in _OPERATORS.items() for name in names.split()}
_SCATTERS = {
    "none": Semantics.MOVES,
    "add": Semantics.WRAPS,
    "mul": Semantics.WRAPS,
    "mean": Semantics.DIVIDES,
}

# The types that consumers handle best come first.
_INTEGER_CARRIERS = (INT32, INT64, INT16, INT8, UINT8, UINT16, UINT32, UINT64)
_FLOAT_CARRIERS = (FLOAT, DOUBLE, FLOAT16)


def semantics(node: ir.Node) -> Semantics:
    """Classify a node of the default domain."""
    if node.op_type in ("ScatterElements", "ScatterND"):
        return _SCATTERS.get(node.attributes.get_string("reduction", "none"), Semantics.ORDERS)
    if node.op_type in ("Resize", "Upsample"):
        nearest = node.attributes.get_string("mode", "nearest") == "nearest"
        return Semantics.MOVES if nearest else Semantics.REAL
    return _SEMANTICS.get(node.op_type, Semantics.REAL)


def carriers(kind: Semantics, dtype: DataType) -> list[DataType]:
    """The types in which an operator of this kind gives the result that it would in `dtype`.

    Best first. For floats, the result is that of computing wider and rounding once.
    """
    floats = [other for other in _FLOAT_CARRIERS if holds(other, dtype)]
    found = [other for other in _INTEGER_CARRIERS if holds(other, dtype)]
    if dtype.is_integer() and kind in (Semantics.MOVES, Semantics.WRAPS):
        found += [t for t in _INTEGER_CARRIERS if t.bitwidth >= dtype.bitwidth and t not in found]
    if dtype.is_floating_point() or kind in (Semantics.MOVES, Semantics.ORDERS):
        found += floats
    return [other for other in found if other != dtype]
