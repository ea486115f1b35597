"""Forms of NonZero and ScatterND that a target gets wrong, as forms that it gets right."""

from __future__ import annotations

import onnx_ir as ir

from onnx_norm.report import Code
from onnx_norm.rewriter.builder import Builder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse, Rewrite
from onnx_norm.targets.target import Form
from onnx_norm.types.elements import INT64


def avoid_forms(node: ir.Node, context: Context) -> Decision | None:
    avoid = context.target.avoid
    if node.op_type == "NonZero" and Form.NONZERO_ABOVE_RANK_1 in avoid:
        return _non_zero(node, context)
    if node.op_type == "ScatterND" and Form.GENERAL_SCATTER_ND in avoid:
        return _scatter_nd(node, context)
    return None


def _non_zero(node: ir.Node, context: Context) -> Decision | None:
    [x] = node.inputs
    assert x is not None
    rank, why = context.facts.rank(x), f"{context.target.name} gets NonZero right only at rank 1"
    if rank == 1:
        return None
    if not rank:
        return Refuse(
            Code.TARGET_FORM, why, "Give its operand a shape of rank 1 or more in value_info."
        )

    def build(b: Builder) -> ir.Value:
        flat, rows = b.op("NonZero", b.op("Reshape", x, shape=[-1])), []
        for size in reversed(_sizes(b, x, context, range(1, rank))):
            # An empty tensor has no indices, but a divisor of 0 may be refused all the same.
            divisor = (
                size if context.facts.scalar(size) else b.op("Max", size, b.constant(1, INT64))
            )
            outer = b.op("Div", flat, divisor)
            rows.append(b.op("Sub", flat, b.op("Mul", outer, divisor)))
            flat = outer
        return b.op("Concat", flat, *reversed(rows), axis=0)

    return Rewrite(Code.TARGET_FORM, f"flattened, as {why}", build)


def _scatter_nd(node: ir.Node, context: Context) -> Decision | None:
    data, indices, updates = node.inputs
    assert data is not None and indices is not None
    dims = context.facts.dims(indices)
    why = (
        f"{context.target.name} gets ScatterND right only for indices [N, 1] that are not negative"
    )
    if dims is None or not dims or (depth := dims[-1]) is None:
        return Refuse(
            Code.TARGET_FORM, why, "Give its indices a static last dimension in value_info."
        )
    if node.attributes.get_string("reduction", "none") != "none":
        context.warn(node, Code.UNMEASURED, f"its reduction is unmeasured on {context.target.name}")
    if (len(dims), depth) == (2, 1) and _is_never_negative(indices, context):
        return None

    def build(b: Builder) -> ir.Value:
        listed, zero = b.op("Flatten", indices, axis=len(dims) - 1), b.constant(0, INT64)
        row = None
        for axis, size in enumerate(_sizes(b, data, context, range(depth))):
            index = b.op("Slice", listed, starts=[axis], ends=[axis + 1], axes=[1])
            index = b.op("Where", b.op("Less", index, zero), b.op("Add", index, size), index)
            row = index if row is None else b.op("Add", b.op("Mul", row, size), index)
        table, changes = (
            b.op("Flatten", data, axis=depth),
            b.op("Flatten", updates, axis=len(dims) - 1),
        )
        # Abs changes nothing. It shows a later run that the rows are not negative.
        [result] = b.like(node, table, b.op("Abs", row), changes)
        return b.reshape_like(result, data)

    return Rewrite(Code.TARGET_FORM, f"flattened, as {why}", build)


def _sizes(b: Builder, x: ir.Value, context: Context, axes: range) -> list[ir.Value]:
    """Some of the tensor's dimensions, as scalars."""
    derived = context.facts.shape(x)
    sizes = [derived[axis] for axis in axes] if derived is not None else []
    if len(static := [size for size in sizes if isinstance(size, int)]) == len(axes):
        return [b.constant(size, INT64) for size in static]
    shape = b.op("Shape", x)
    return [b.op("Gather", shape, b.constant(axis, INT64)) for axis in axes]


def _is_never_negative(value: ir.Value, context: Context) -> bool:
    if (array := context.facts.constant(value)) is not None:
        return bool((array >= 0).all())
    producer = value.producer()
    return producer is not None and producer.op_type == "Abs" and not producer.domain
