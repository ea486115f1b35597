"""The floats and the integers of 8 bits or fewer that a consumer lacks.

An operator on one is first computed between casts. A cast to the type becomes
arithmetic and then an exact cast, which the cast back cancels.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import (
    DOUBLE,
    FLOAT,
    INT8,
    INT32,
    LOW_PRECISION,
    UINT8,
    element_type,
    type_name,
)
from lowering.common.graphs import nested_graphs, read_by, subgraphs
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.passes.compute_types import ComputeTypes, computed_in
from onnx_norm.passes.legalize.held_casts import how_held
from onnx_norm.passes.legalize.rounding import power_of_two, rounded, wrapped
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse, Rewrite
from onnx_norm.rewriter.exact_casts import cast_exactly, is_exact
from onnx_norm.rewriter.expr import Expr, building, op
from onnx_norm.types.elements import convert, holds
from onnx_norm.types.semantics import Semantics, semantics

# In a weight's `meta`: the weight that takes its place, for all of its readers.
_STAND_IN = "onnx_norm.stand_in"
# Up to this many floats take less room than their codes and a table.
_FEW = 256


def carrier(dtype: DataType) -> DataType:
    """The type that holds the values of a low-precision one."""
    if dtype.is_floating_point():
        return FLOAT
    return INT8 if dtype.is_signed() else UINT8


def hold_low_precision(node: ir.Node, context: Context) -> Decision | None:
    if semantics(node) is Semantics.DATA_MOVEMENT:
        return _moved_in_carrier(node, context)
    if node.op_type != "Cast" or (x := node.inputs[0]) is None:
        return None
    source, result, target = element_type(x), element_type(node.outputs[0]), context.target
    if source is None or result is None or _is_exact(node, context):
        return None
    if result in LOW_PRECISION and result in target.unusable_types:
        return _narrowing(node, result, f"{target.name} has no {type_name(result)}")
    if result in LOW_PRECISION and target.held_wider(result):
        return _narrowing(node, result, how_held(result, context))
    if source not in LOW_PRECISION or result in LOW_PRECISION:
        return None
    producer = x.producer()
    if producer is not None and producer.op_type == "Cast" and _is_exact(producer, context):
        reason = f"skipped, because its values are at hand without {type_name(source)}"
        return Rewrite(
            Code.TARGET_TYPE, reason, building(Expr.cast, *producer.inputs, dtype=result)
        )
    if source in target.unusable_types and stored_tensor(x) is not None:
        reason = f"its weight is stored in another type, because {target.name} has no"
        build = building(lambda weight: _stored_otherwise(weight).cast(result), x)
        return Rewrite(Code.TARGET_TYPE, f"{reason} {type_name(source)}", build)
    wide = carrier(source)
    if result != wide and target.can_cast(source, wide) and not target.can_cast(source, result):
        why = f"{target.name} does not cast {type_name(source)} to {type_name(result)}"
        reason = f"cast by way of {type_name(wide)}, because {why}"
        return Rewrite(Code.TARGET_TYPE, reason, lambda b: b.cast(b.cast(x, wide), result))
    return None


def is_held(value: ir.Value | None, context: Context) -> bool:
    """Whether this is computed, and of a low-precision type that the target has only in part."""
    dtype = element_type(value)
    is_partial = dtype in LOW_PRECISION and context.target.held_wider(dtype) is not None
    return value is not None and is_partial and not context.facts.is_constant(value)


def _moved_in_carrier(node: ir.Node, context: Context) -> Decision | None:
    dtype = next((x.dtype for x in node.inputs if x and is_held(x, context)), None)
    if dtype is None:
        return None
    data = (index for index, x in enumerate(node.inputs) if element_type(x) == dtype)
    types = ComputeTypes(dict.fromkeys(data, carrier(dtype)))
    return computed_in(node, context, types, Code.TARGET_TYPE, how_held(dtype, context))


def pass_captured(node: ir.Node, context: Context) -> None:
    """Lets a node's subgraphs read the outer values that are held so in their carrier."""
    for x in [x for x in dict.fromkeys(read_by(node)) if is_held(x, context)]:
        inner = {graph for _, outer in subgraphs(node) for graph in nested_graphs(outer)}
        uses, dtype = [use for use in x.uses() if use.node.graph in inner], x.dtype
        assert dtype is not None
        why = f"{Code.TARGET_TYPE}: {how_held(dtype, context)}"
        for reader, index in uses:
            wide = NodeBuilder(context.editor, node, why).cast(x, carrier(dtype))
            local = Expr(NodeBuilder(context.editor, reader, why), wide)
            context.editor.set_operand(reader, index, cast_exactly(local, dtype).value)
        if uses:
            reason = f"'{x.name}' is passed in as {type_name(carrier(dtype))}"
            context.changed(node, Code.TARGET_TYPE, f"{reason}, because {how_held(dtype, context)}")


def _is_exact(cast: ir.Node, context: Context) -> bool:
    is_marked = is_exact(cast) or cast in context.editor.restores
    return is_marked and element_type(cast.outputs[0]) in LOW_PRECISION


def _narrowing(cast: ir.Node, dtype: DataType, why: str) -> Decision:
    # These act only on the 8-bit floats. The others have neither an infinity nor NaN.
    saturate = bool(cast.attributes.get_int("saturate", 1))
    round_mode = cast.attributes.get_string("round_mode", "up")
    if dtype == DataType.FLOAT8E8M0 and round_mode not in ("up", "down", "nearest"):
        reason = f"round_mode '{round_mode}' is not one of ONNX's"
        return Refuse(Code.TARGET_TYPE, reason, "Use up, down or nearest.")

    def narrowed(x: Expr) -> Expr:
        if x.dtype in LOW_PRECISION:
            x = x.cast(carrier(x.dtype))
        if dtype.is_integer():
            return cast_exactly(wrapped(x, dtype), dtype)
        if dtype == DataType.FLOAT8E8M0:
            wide = FLOAT if holds(FLOAT, x.dtype) else DOUBLE
            y = power_of_two(x, wide, saturate=saturate, round_mode=round_mode)
        else:  # Float holds every integer that does not overflow, so this rounds only once.
            y = rounded(x, dtype, DOUBLE if x.dtype == DOUBLE else FLOAT, saturate=saturate)
        return cast_exactly(y, dtype)

    how = "wrapped" if dtype.is_integer() else "rounded"
    reason = f"{how} by arithmetic, because {why}"
    return Rewrite(Code.TARGET_TYPE, reason, building(narrowed, *cast.inputs))


def _stored_otherwise(weight: Expr) -> Expr:
    """Stores a byte for each element: an integer's value, or a float's place in a table."""
    tensor, b = stored_tensor(weight.value), weight.builder
    assert tensor is not None
    dtype, shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
    has_table = dtype.is_floating_point() and tensor.size > _FEW
    stored = UINT8 if has_table else carrier(dtype)

    def elements() -> ir.TensorProtocol:
        array = tensor.numpy()
        return ir.Tensor(array.view(np.uint8) if has_table else convert(array, stored))

    stand_in = weight.value.meta.get(_STAND_IN)
    if stand_in is None or stand_in.graph is None:
        name = f"{weight.value.name}_{type_name(stored)}"
        new = ir.LazyTensor(elements, stored, shape) if tensor.size > _FEW else elements()
        stand_in = weight.value.meta[_STAND_IN] = b.weight(new, name)
    if not has_table:
        return Expr(b, stand_in)
    table = np.arange(2**dtype.bitwidth, dtype=np.uint8).view(dtype.numpy())
    return op.Gather(weight.constant(table, FLOAT), Expr(b, stand_in).cast(INT32))
