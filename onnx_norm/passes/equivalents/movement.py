"""Equivalents for operators that only move or make elements, and so for any type."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.passes.builder import Builder
from onnx_norm.passes.context import Context
from onnx_norm.passes.equivalents.registry import Equivalent, on
from onnx_norm.types.elements import BOOL, FLOAT, INT32, INT64, ORDINARY, element_type, holds
from onnx_norm.types.semantics import Semantics, semantics

_ALL_BUT = {dtype: [other for other in ORDINARY if other != dtype] for dtype in (BOOL, INT32)}


@on("NonZero", _ALL_BUT[BOOL])
def non_zero(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    return Equivalent("computed on a mask", lambda b: b.like(node, b.cast(x, BOOL)))


@on("DepthToSpace Resize SpaceToDepth Upsample", _ALL_BUT[INT32])
def by_position(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent | None:
    """Move each element's position in its place, then look the elements up."""
    fills = node.attributes.get_string("coordinate_transformation_mode") == "tf_crop_and_resize"
    if semantics(node) is not Semantics.MOVES or fills:
        return None

    def build(b: Builder) -> ir.Value:
        count = b.cast(b.op("Size", x), INT32)
        positions = b.op("Range", b.constant(0, INT32), count, b.constant(1, INT32))
        [moved] = b.like(node, b.reshape_like(positions, x), *node.inputs[1:])
        return b.op("Gather", b.op("Reshape", x, shape=[-1]), moved)

    return Equivalent("written as a Gather", build)


@on("OneHot", ORDINARY)
def one_hot(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent | None:
    _, depth, values = node.inputs
    if depth is None or element_type(values) == INT64:
        return None

    def build(b: Builder) -> ir.Value:
        [chosen] = b.like(node, b.cast(x, INT64), b.cast(depth, INT64), b.constant([0, 1], INT64))
        return b.op("Gather", values, chosen)

    return Equivalent("written as a Gather", build)


@on("ConstantOfShape", [INT64])
def constant_of_shape(
    node: ir.Node, x: ir.Value, dtype: DataType, context: Context
) -> Equivalent | None:
    fill = node.attributes.get_tensor("value")
    if fill is None or fill.dtype == FLOAT or not holds(FLOAT, fill.dtype):
        return None
    wide = ir.tensor(fill.numpy().astype(FLOAT.numpy()))
    return Equivalent(
        "filled in float", lambda b: b.cast(b.op(node.op_type, x, value=wide), fill.dtype)
    )
