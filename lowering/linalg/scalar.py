"""Each elementwise primitive on one element, in arith and math."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType

from lowering.common.dtypes import (
    BFLOAT16,
    BOOL,
    DOUBLE,
    FLOAT,
    FLOAT16,
    FLOATS,
    FLOATS_16,
    INT32,
    LOW_PRECISION,
    SIGNED,
)
from lowering.common.errors import Unsupported
from lowering.core.casts import detour
from lowering.linalg.body import Body, Scalar
from lowering.mlir.module import element_name

# For floats, signed integers, and unsigned integers or bools.
_ARITHMETIC = {
    "add": ("addf", "addi", "addi"),
    "sub": ("subf", "subi", "subi"),
    "mul": ("mulf", "muli", "muli"),
    "div": ("divf", "divsi", "divui"),
    "rem": ("remf", "remsi", "remui"),
    "min": ("minimumf", "minsi", "minui"),
    "max": ("maximumf", "maxsi", "maxui"),
    "neg": ("negf", "", ""),
    "and": ("", "andi", "andi"),
    "or": ("", "ori", "ori"),
    "xor": ("", "xori", "xori"),
    "shl": ("", "shli", "shli"),
    "shr": ("", "shrsi", "shrui"),
}
# oeq, une, olt, ole; eq, ne, slt, sle; eq, ne, ult, ule.
_PREDICATES = {"eq": (1, 0, 0), "ne": (13, 1, 1), "lt": (4, 2, 6), "le": (5, 3, 7)}
_MATH_NAMES = {"abs": "absf", "round": "roundeven"}


def apply(body: Body, name: str, dtype: DataType, operands: Sequence[Scalar]) -> Scalar:
    """One of `Tensor.apply`'s operations, on operands of type `dtype`."""
    if dtype in LOW_PRECISION:
        raise Unsupported(f"{name} is not defined for {dtype.name.lower()}")
    column = 0 if dtype in FLOATS else 1 if dtype in SIGNED else 2
    is_basic = name in _ARITHMETIC or name in _PREDICATES
    # Few back ends have bfloat16 arithmetic, or 16-bit versions of the math library.
    if dtype == BFLOAT16 or (dtype in FLOATS_16 and (not is_basic or name == "rem")):
        wide = apply(body, name, FLOAT, [cast(body, x, dtype, FLOAT) for x in operands])
        return wide if name in _PREDICATES else cast(body, wide, FLOAT, dtype)
    if name in _PREDICATES:
        predicate = f"{_PREDICATES[name][column]} : i64"
        return body.op(
            "arith.cmpi" if column else "arith.cmpf", "i1", *operands, predicate=predicate
        )
    if name in _ARITHMETIC and (op := _ARITHMETIC[name][column]):
        return body.op(f"arith.{op}", element_name(dtype), *operands)
    if dtype in FLOATS and not is_basic and name != "not":
        return body.op(f"math.{_MATH_NAMES.get(name, name)}", element_name(dtype), *operands)
    if name == "neg":
        return apply(body, "sub", dtype, [body.literal(0, dtype), *operands])
    if name == "not":
        ones = body.outside(body.emitter.literal(~dtype.numpy().type(0), dtype))
        return apply(body, "xor", dtype, [*operands, ones])
    if name == "abs":
        negated = apply(body, "neg", dtype, operands)
        return apply(body, "max", dtype, [*operands, negated]) if dtype in SIGNED else operands[0]
    raise Unsupported(f"{name} is not defined for {dtype.name.lower()}")


def cast(body: Body, x: Scalar, source: DataType, dtype: DataType) -> Scalar:
    """As ONNX's Cast, between the ordinary types."""
    if element_name(source) == element_name(dtype):
        return x
    if dtype == BOOL:
        return apply(body, "ne", source, [x, body.literal(0, source)])
    if (source, dtype) == (DOUBLE, FLOAT16):  # Directly, it needs a run-time library on x86.
        return cast(body, _rounded_to_odd(body, x), FLOAT, dtype)
    if (via := detour(source, dtype)) is not None:
        return cast(body, cast(body, x, source, via), via, dtype)
    widens = source == BOOL or dtype.bitwidth > source.bitwidth
    if source in FLOATS and dtype in FLOATS:
        name = "extf" if widens else "truncf"
    elif source in FLOATS:
        name = "fptosi" if dtype in SIGNED else "fptoui"
    elif dtype in FLOATS:
        name = "sitofp" if source in SIGNED else "uitofp"
    else:
        name = "trunci" if not widens else "extsi" if source in SIGNED else "extui"
    return body.op(f"arith.{name}", element_name(dtype), x)


def bitcast(body: Body, x: Scalar, source: DataType, dtype: DataType) -> Scalar:
    is_same = element_name(source) == element_name(dtype)
    return x if is_same else body.op("arith.bitcast", element_name(dtype), x)


def _rounded_to_odd(body: Body, x: Scalar) -> Scalar:
    """A double as a float that rounds to a narrower type just as the double does."""
    nearest = cast(body, x, DOUBLE, FLOAT)
    both = [apply(body, "abs", DOUBLE, [y]) for y in (x, cast(body, nearest, FLOAT, DOUBLE))]
    grew, is_inexact = (cast(body, apply(body, n, DOUBLE, both), BOOL, INT32) for n in ("lt", "ne"))
    truncated = apply(body, "sub", INT32, [bitcast(body, nearest, FLOAT, INT32), grew])
    return bitcast(body, apply(body, "or", INT32, [truncated, is_inexact]), INT32, FLOAT)
