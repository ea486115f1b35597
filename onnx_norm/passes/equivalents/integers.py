"""Exact equivalents on integers."""

from __future__ import annotations

import functools
import math

import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.passes.builder import Builder
from onnx_norm.passes.context import Context
from onnx_norm.passes.equivalents.registry import Equivalent, on, reduce_like
from onnx_norm.report import Grade
from onnx_norm.types.elements import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    INTEGERS,
    UINT64,
    bounds,
    holds,
)

UNSIGNED = [dtype for dtype in INTEGERS if not dtype.is_signed()]
# Three digits of this base cover 64 bits, and double holds a sum of 2**31 of them.
_DIGIT = 2**22
# Modulo 2**64, powers repeat with this period once the exponent is past 64.
_PERIOD = 2**62


@on("Ceil Floor Round", INTEGERS)
@on("Abs PRelu Relu", UNSIGNED)
def unchanged(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    return Equivalent("removed, since it changes no value", lambda _: x)


@on("Dropout", INTEGERS)
def dropout(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent | None:
    is_plain = not any(node.inputs[2:]) and len(node.outputs) == 1
    return unchanged(node, x, dtype, context) if is_plain else None


@on("Sign", UNSIGNED)
def sign(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    return Equivalent("written as a test for zero", lambda b: b.cast(b.cast(x, BOOL), dtype))


@on("IsInf IsNaN", INTEGERS)
def never(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    return Equivalent("computed in float", lambda b: b.like(node, b.cast(x, FLOAT)))


@on("Relu", INTEGERS)
def relu(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    return Equivalent("written as Max", lambda b: b.op("Max", x, b.constant(0, dtype)))


@on("PRelu", INTEGERS)
def parametric_relu(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    def build(b: Builder) -> ir.Value:
        return b.op("Where", b.op("Less", x, b.constant(0, dtype)), b.op("Mul", *node.inputs), x)

    return Equivalent("written as Where", build)


@on("Sum", INTEGERS)
def total(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    return Equivalent(
        "written as Add",
        lambda b: functools.reduce(lambda p, q: b.op("Add", p, q), node.inputs[1:], x),
    )


@on("Gemm", INTEGERS)
def gemm(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent | None:
    alpha, beta = (node.attributes.get_float(name, 1.0) for name in ("alpha", "beta"))
    if not (alpha.is_integer() and beta.is_integer()):
        return None

    def build(b: Builder) -> ir.Value:
        def scaled(value: ir.Value, factor: float) -> ir.Value:
            return value if factor == 1 else b.op("Mul", value, b.constant(int(factor), dtype))

        sides = zip(node.inputs, ("transA", "transB"), strict=False)
        factors = [
            b.op("Transpose", v) if node.attributes.get_int(flag) else v for v, flag in sides
        ]
        product, bias = scaled(b.op("MatMul", *factors), alpha), (*node.inputs, None)[2]
        return product if bias is None else b.op("Add", product, scaled(bias, beta))

    return Equivalent("written as MatMul", build)


@on("Shrink", INTEGERS)
def shrink(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent | None:
    limit, bias = node.attributes.get_float("lambd", 0.5), node.attributes.get_float("bias", 0.0)
    if not bias.is_integer() or not 0 <= limit <= bounds(dtype)[1]:
        return _through_double(node, x, dtype) if holds(DOUBLE, dtype) else None

    def build(b: Builder) -> ir.Value:
        amount, result = b.constant(int(bias), dtype), b.constant(0, dtype)
        if dtype.is_signed():
            is_low = b.op("Less", x, b.constant(-int(limit), dtype))
            result = b.op("Where", is_low, b.op("Add", x, amount), result)
        is_high = b.op("Greater", x, b.constant(int(limit), dtype))
        return b.op("Where", is_high, b.op("Sub", x, amount), result)

    return Equivalent("written as Where", build)


@on("Erf ReduceL2 ReduceLogSum ReduceLogSumExp", INTEGERS)
def real_function(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    """ONNX itself defines these through floats."""
    return _through_double(node, x, dtype, FLOAT if node.op_type == "Erf" else DOUBLE)


def _through_double(
    node: ir.Node, x: ir.Value, dtype: DataType, real: DataType = DOUBLE
) -> Equivalent:
    return Equivalent(
        "computed in floating point",
        lambda b: b.cast(b.like(node, b.cast(x, real), *node.inputs[1:])[0], dtype),
        Grade.ROUNDING,
    )


@on("Div", [UINT64])
def divide(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    """Half the dividend fits in int64. Twice its quotient is at most one short."""
    y = node.inputs[1]
    assert y is not None

    def build(b: Builder) -> ir.Value:
        half = b.op("BitShift", x, b.constant(1, dtype), direction="RIGHT")
        signed = b.cast(y, INT64)
        is_huge = b.op("Less", signed, b.constant(0, INT64))
        divisor = b.op("Where", is_huge, b.constant(2**63 - 1, INT64), signed)
        twice = b.op("Mul", b.op("Div", b.cast(half, INT64), divisor), b.constant(2, INT64))
        guess = b.cast(b.op("Where", is_huge, b.constant(0, INT64), twice), dtype)
        is_short = b.op("Not", b.op("Less", b.op("Sub", x, b.op("Mul", guess, y)), y))
        return b.op("Add", guess, b.cast(is_short, dtype))

    return Equivalent("written with signed division", build)


@on("Mod", [UINT64])
def remainder(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    y = node.inputs[1]
    return Equivalent(
        "written with Div", lambda b: b.op("Sub", x, b.op("Mul", b.op("Div", x, y), y))
    )


@on("ReduceL1 ReduceSumSquare", INTEGERS)
def reduce_mapped(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent:
    def build(b: Builder) -> ir.Value:
        mapped = b.op("Abs", x) if node.op_type == "ReduceL1" else b.op("Mul", x, x)
        return _exact_sum(b, mapped, dtype, node)

    return Equivalent("written with ReduceSum", build)


@on("ReduceSum", INTEGERS)
def reduce_sum(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent | None:
    if not context.target.runs("ReduceSum", context.opset, {"T": INT64}):
        return None
    return Equivalent("summed digit by digit", lambda b: _exact_sum(b, x, dtype, node))


def _exact_sum(b: Builder, x: ir.Value, dtype: DataType, node: ir.Node) -> ir.Value:
    """Right and wrapping even where ReduceSum goes through double and saturates."""
    base = b.constant(_DIGIT, INT64)

    def summed(rest: ir.Value, digits: int) -> ir.Value:
        if digits == 1:
            return reduce_like(b, "ReduceSum", rest, node)
        higher = b.op("Div", rest, base)
        lowest = summed(b.op("Sub", rest, b.op("Mul", higher, base)), 1)
        return b.op("Add", b.op("Mul", summed(higher, digits - 1), base), lowest)

    return b.cast(summed(b.cast(x, INT64), math.ceil(dtype.bitwidth / math.log2(_DIGIT))), dtype)


@on("ReduceProd", INTEGERS)
def reduce_prod(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent | None:
    dims, axes = context.facts.dims(x), _reduced_axes(node, context)
    if dims is None or axes is None:
        return None
    axes = [axis % len(dims) for axis in axes] or [*range(len(dims))] * (
        not node.attributes.get_int("noop_with_empty_axes")
    )
    if any(dims[axis] is None for axis in axes):
        return None

    def build(b: Builder) -> ir.Value:
        if any(dims[axis] == 0 for axis in axes):
            return b.cast(reduce_like(b, "ReduceProd", b.cast(x, FLOAT), node), dtype)
        result = x
        for axis in axes:
            result = _halved(b, result, axis, dims[axis] or 0)
        keeps = node.attributes.get_int("keepdims", 1) or not axes
        return result if keeps else b.op("Squeeze", result, axes=axes)

    return Equivalent("written as a tree of products", build)


def _halved(b: Builder, x: ir.Value, axis: int, size: int) -> ir.Value:
    if size == 1:
        return x
    half = size // 2

    def part(start: int, end: int) -> ir.Value:
        return b.op("Slice", x, starts=[start], ends=[end], axes=[axis])

    result = _halved(b, b.op("Mul", part(0, half), part(half, 2 * half)), axis, half)
    return b.op("Mul", result, part(size - 1, size)) if size % 2 else result


def _reduced_axes(node: ir.Node, context: Context) -> list[int] | None:
    if len(node.inputs) < 2 or node.inputs[1] is None:
        return list(node.attributes.get_ints("axes", ()))
    array = context.facts.constant(node.inputs[1])
    return None if array is None else list(array.ravel().tolist())


@on("Pow", INTEGERS)
def power(node: ir.Node, x: ir.Value, dtype: DataType, context: Context) -> Equivalent | None:
    """By repeated squaring, which is exact and wraps."""
    exponent = node.inputs[1]
    if exponent is None or exponent.dtype != dtype:
        return None
    wide, fixed = INT32 if holds(INT32, dtype) else INT64, context.facts.scalar(exponent)

    def build(b: Builder) -> ir.Value:
        base = b.cast(x, wide)
        if fixed is not None and fixed > 0:
            return b.cast(_fixed_power(b, base, int(fixed)), dtype)
        return b.cast(_any_power(b, base, exponent, dtype, wide), dtype)

    return Equivalent("written as repeated multiplication", build)


def _fixed_power(b: Builder, x: ir.Value, exponent: int) -> ir.Value:
    if exponent == 1:
        return x
    even = _fixed_power(b, b.op("Mul", x, x), exponent // 2)
    return b.op("Mul", even, x) if exponent % 2 else even


def signed_exponent(b: Builder, exponent: ir.Value) -> ir.Value:
    """A uint64 as an int64 that gives the same powers. A cast would make a large one negative."""
    wrapped, period = b.cast(exponent, INT64), b.constant(_PERIOD, INT64)
    congruent = b.op("Add", b.op("Mod", wrapped, period), period)
    return b.op("Where", b.op("Less", wrapped, b.constant(0, INT64)), congruent, wrapped)


def _any_power(
    b: Builder, x: ir.Value, exponent: ir.Value, dtype: DataType, wide: DataType
) -> ir.Value:
    zero, one, two = (b.constant(n, wide) for n in range(3))
    signed = signed_exponent(b, exponent) if dtype == UINT64 else b.cast(exponent, wide)
    rest, square, result = signed, x, one
    for bit in range(min(dtype.bitwidth - dtype.is_signed(), 63)):
        square = b.op("Mul", square, square) if bit else x
        half = b.op("Div", rest, two)
        is_even = b.op("Equal", b.op("Add", half, half), rest)
        result = b.op("Where", is_even, result, b.op("Mul", result, square) if bit else x)
        rest = half
    if not dtype.is_signed():
        return result
    # A negative exponent gives a fraction, which truncates to 0, unless the base is 1 or -1.
    is_negative = b.op("Less", signed, zero)
    is_fraction = b.op("And", is_negative, b.op("Not", b.op("Equal", b.op("Abs", x), one)))
    return b.op("Where", is_fraction, zero, result)
