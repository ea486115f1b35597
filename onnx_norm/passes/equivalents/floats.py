"""Equivalents on floats: within a few roundings, and with no early overflow."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.passes.builder import Builder
from onnx_norm.passes.context import Context
from onnx_norm.passes.equivalents.registry import Equivalent, on, reduce_like
from onnx_norm.report import Grade
from onnx_norm.types.elements import DOUBLE, FLOAT, INT64, bounds

WIDE = (FLOAT, DOUBLE)


def _log1p(b: Builder, u: ir.Value, dtype: DataType) -> ir.Value:
    """log(1 + u), corrected for the rounding of 1 + u."""
    one = b.constant(1, dtype)
    rounded = b.op("Add", one, u)
    corrected = b.op("Mul", b.op("Log", rounded), b.op("Div", u, b.op("Sub", rounded, one)))
    is_tiny_or_infinite = b.op(
        "Or", b.op("Equal", rounded, one), b.op("Greater", u, b.constant(bounds(dtype)[1], dtype))
    )
    return b.op("Where", is_tiny_or_infinite, u, corrected)


def _cosh(b: Builder, x: ir.Value, dtype: DataType) -> ir.Value:
    half = b.constant(0.5, dtype)
    root = b.op("Exp", b.op("Mul", b.op("Abs", x), half))
    return b.op(
        "Add",
        b.op("Mul", b.op("Mul", root, half), root),
        b.op("Div", half, b.op("Mul", root, root)),
    )


_FORMULAS: dict[str, Callable[[Builder, ir.Value, DataType], ir.Value]] = {
    "Cosh": _cosh,
    "Log1p": _log1p,
    "Sinh": lambda b, x, t: b.op("Mul", b.op("Tanh", x), _cosh(b, x, t)),
    "Tan": lambda b, x, t: b.op("Div", b.op("Sin", x), b.op("Cos", x)),
    # ONNX's own body overflows.
    "Softplus": lambda b, x, t: b.op(
        "Add", b.op("Relu", x), _log1p(b, b.op("Exp", b.op("Neg", b.op("Abs", x))), t)
    ),
}


@on(" ".join(_FORMULAS), WIDE)
def formula(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    build = _FORMULAS[node.op_type]
    return Equivalent(
        "written with simpler functions", lambda b: build(b, x, dtype), Grade.ROUNDING
    )


@on("Expm1", WIDE)
def expm1(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    def build(b: Builder) -> ir.Value:
        tanh = b.op("Tanh", b.op("Mul", x, b.constant(0.5, dtype)))
        return b.op("Mul", tanh, b.op("Add", b.op("Exp", x), b.constant(1, dtype)))

    return Equivalent("written with simpler functions", build, Grade.ROUNDING)


@on("Mean", WIDE)
def mean(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    count = len(node.inputs)
    return Equivalent(
        "written as Sum", lambda b: b.op("Div", b.op("Sum", *node.inputs), b.constant(count, dtype))
    )


@on("ReduceLogSumExp", WIDE)
def log_sum_exp(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    """ONNX's own body overflows."""

    def build(b: Builder) -> ir.Value:
        def finite_maximum(**keepdims: int) -> ir.Value:
            top = b.op("ReduceMax", x, *node.inputs[1:], **{**node.attributes, **keepdims})
            return b.op("Clip", top)

        shifted = b.op("Exp", b.op("Sub", x, finite_maximum(keepdims=1)))
        return b.op(
            "Add", b.op("Log", reduce_like(b, "ReduceSum", shifted, node)), finite_maximum()
        )

    return Equivalent("written with ReduceSum", build, Grade.ROUNDING)


@on("GlobalAveragePool GlobalMaxPool", WIDE)
def global_pool(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent | None:
    if (rank := context.facts.rank(x)) is None or rank < 3:
        return None
    op_type = "ReduceMax" if node.op_type == "GlobalMaxPool" else "ReduceMean"
    return Equivalent(f"written as {op_type}", lambda b: b.op(op_type, x, axes=[*range(2, rank)]))


@on("InstanceNormalization", WIDE)
def instance_normalization(
    node: ir.Node, x: ir.Value, dtype: DataType, context: Context
) -> Equivalent | None:
    if (rank := context.facts.rank(x)) is None or rank < 3:
        return None

    def build(b: Builder) -> ir.Value:
        spatial, epsilon = [*range(2, rank)], node.attributes.get_float("epsilon", 1e-5)
        scale, bias = (b.op("Unsqueeze", v, axes=[*range(1, rank - 1)]) for v in node.inputs[1:])
        centred = b.op("Sub", x, b.op("ReduceMean", x, axes=spatial))
        variance = b.op("ReduceMean", b.op("Mul", centred, centred), axes=spatial)
        deviation = b.op("Sqrt", b.op("Add", variance, b.constant(np.float32(epsilon), dtype)))
        return b.op("Add", b.op("Mul", b.op("Div", centred, deviation), scale), bias)

    return Equivalent("written with ReduceMean", build, Grade.ROUNDING)


@on("Hardmax", WIDE)
def hardmax(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent | None:
    if context.opset < 13:  # It then works on flattened rows.
        return None
    axis = node.attributes.get_int("axis", -1)

    def build(b: Builder) -> ir.Value:
        ones = b.op("Expand", b.constant(1, INT64), b.op("Shape", x))
        positions = b.op("CumSum", ones, b.constant(axis, INT64), exclusive=1)
        return b.cast(b.op("Equal", positions, b.op("ArgMax", x, axis=axis)), dtype)

    return Equivalent("written with ArgMax", build)
