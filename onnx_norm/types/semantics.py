"""What an operator does with its values, which decides the types in which it can be computed."""

from __future__ import annotations

import enum

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import (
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
)
from onnx_norm.types.elements import holds


class Semantics(enum.Enum):
    """What another type must preserve to give the same result."""

    DATA_MOVEMENT = enum.auto()  # Only identity: values are copied, or tested for equality.
    COMPARISON = enum.auto()  # Order: values are compared and chosen.
    MODULAR = enum.auto()  # Low bits: sums, products and bitwise logic, modulo a power of two.
    TRUNCATING = enum.auto()  # The value, in integer arithmetic: truncation or shifts.
    REAL = enum.auto()  # The value, in floating point.


_OPERATORS = {
    Semantics.DATA_MOVEMENT: """
        CenterCropPad Compress Concat DepthToSpace Dropout Equal Expand EyeLike Flatten Gather
        GatherElements GatherND Identity MaxUnpool NonZero OneHot Pad Reshape ReverseSequence
        Scatter Shape Size Slice SpaceToDepth Split Squeeze TensorScatter Tile Transpose Trilu
        Unsqueeze Where""",
    Semantics.COMPARISON: """
        ArgMax ArgMin Ceil Clip Floor GlobalMaxPool Greater GreaterOrEqual Hardmax IsInf IsNaN
        Less LessOrEqual Max MaxPool Min ReduceMax ReduceMin Relu Round Sign TopK Unique""",
    Semantics.MODULAR: """
        Add BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Col2Im Conv ConvTranspose CumProd CumSum
        Einsum Gemm MatMul Mul Neg ReduceProd ReduceSum ReduceSumSquare Sub Sum""",
    Semantics.TRUNCATING: "Abs BitShift Div Mod PRelu Pow Range ReduceL1 ReduceMean",
}
_SEMANTICS = {name: kind for kind, names in _OPERATORS.items() for name in names.split()}
_SCATTERS = {
    "none": Semantics.DATA_MOVEMENT,
    "add": Semantics.MODULAR,
    "mul": Semantics.MODULAR,
    "mean": Semantics.TRUNCATING,
}

# The types that consumers handle best come first.
_INTEGER_COMPUTE_TYPES = (INT32, INT64, INT16, INT8, UINT8, UINT16, UINT32, UINT64)
_FLOAT_COMPUTE_TYPES = (FLOAT, DOUBLE, FLOAT16)


def semantics(node: ir.Node) -> Semantics:
    """Classify a node of the default domain."""
    if node.op_type in ("ScatterElements", "ScatterND"):
        return _SCATTERS.get(node.attributes.get_string("reduction", "none"), Semantics.COMPARISON)
    if node.op_type in ("Resize", "Upsample"):
        nearest = node.attributes.get_string("mode", "nearest") == "nearest"
        return Semantics.DATA_MOVEMENT if nearest else Semantics.REAL
    return _SEMANTICS.get(node.op_type, Semantics.REAL)


def compute_types(kind: Semantics, dtype: DataType) -> list[DataType]:
    """The types in which an operator of this kind gives the result that it would in `dtype`.

    Best first. For floats, the result is that of computing wider and rounding once.
    """
    floats = [other for other in _FLOAT_COMPUTE_TYPES if holds(other, dtype)]
    found = [other for other in _INTEGER_COMPUTE_TYPES if holds(other, dtype)]
    if dtype.is_integer() and kind in (Semantics.DATA_MOVEMENT, Semantics.MODULAR):
        found += [
            t for t in _INTEGER_COMPUTE_TYPES if t.bitwidth >= dtype.bitwidth and t not in found
        ]
    if dtype.is_floating_point() or kind in (Semantics.DATA_MOVEMENT, Semantics.COMPARISON):
        found += floats
    return [other for other in found if other != dtype]
