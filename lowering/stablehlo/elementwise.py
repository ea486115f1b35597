"""Each elementwise primitive, on operands of the result's shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence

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
    INT64,
    LOW_PRECISION,
    SIGNED,
)
from lowering.common.errors import Unsupported
from lowering.core.casts import detour
from lowering.core.tensor import COMPARISONS, Tensor, broadcast_shape
from lowering.fallbacks import functions
from lowering.fallbacks.rounding import LEAST_NORMAL, unfused
from lowering.stablehlo.barriers import hidden
from lowering.stablehlo.dimensions import is_static
from lowering.stablehlo.emitter import emitter_of

_ARITHMETIC = {
    "abs": "abs",
    "add": "add",
    "div": "divide",
    "max": "maximum",
    "min": "minimum",
    "mul": "multiply",
    "neg": "negate",
    "sub": "subtract",
}
_OF_FLOATS = _ARITHMETIC | {
    "atan2": "atan2",
    "ceil": "ceil",
    "cos": "cosine",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "floor": "floor",
    "log": "log",
    "log1p": "log_plus_one",
    "rem": "remainder",
    "round": "round_nearest_even",
    "sin": "sine",
    "sqrt": "sqrt",
    "tan": "tan",
    "tanh": "tanh",
}
_BY_ATAN2: dict[str, Callable[[Tensor], Tensor]] = {
    "acos": lambda x: ((1 - x) * (1 + x)).sqrt().apply("atan2", x),
    "asin": lambda x: x.apply("atan2", ((1 - x) * (1 + x)).sqrt()),
    "atan": lambda x: x.apply("atan2", 1),
}
_BITWISE = {name: name for name in ("and", "not", "or", "xor")}
_OF_BOOLS = _BITWISE | {"add": "or", "max": "or", "min": "and", "mul": "and"}
_OF_UNSIGNED = _ARITHMETIC | _BITWISE | {"rem": "remainder", "shl": "shift_left"}
_OF_SIGNED = _OF_UNSIGNED | {"shr": "shift_right_arithmetic"}
_OF_UNSIGNED |= {"shr": "shift_right_logical"}


def native(name: str, dtype: DataType, *operands: Tensor, **attributes: str) -> Tensor:
    shape, like = broadcast_shape(operands), operands[0]
    spread = [x.broadcast(shape) for x in operands]
    if name != "select":  # It computes nothing.
        spread = [*map(hidden, spread)]
    value = emitter_of(like).hlo(name, dtype, shape, *spread, **attributes)
    return Tensor(like.builder, dtype, shape, value)


def compute(name: str, operands: Sequence[Tensor], dtype: DataType) -> Tensor:
    x, *others = operands
    if name == "select":
        return native("select", dtype, *operands)
    _refuse_subnormal_scalars(operands)
    if name == "cast":
        return _cast(x, dtype)
    if name == "bitcast":
        return native("bitcast_convert", dtype, x)
    if name in COMPARISONS:
        # Of a low-precision type, compare the values and not the bytes.
        real = (each.cast(FLOAT) if x.dtype in LOW_PRECISION else each for each in operands)
        direction = f"#stablehlo<comparison_direction {name.upper()}>"
        return native("compare", BOOL, *real, comparison_direction=direction)
    if dtype in FLOATS:
        return _of_floats(name, x, others)
    ops = _OF_BOOLS if dtype == BOOL else _OF_SIGNED if dtype in SIGNED else _OF_UNSIGNED
    if dtype in LOW_PRECISION or name not in ops:
        raise Unsupported(f"{name} is not defined for {dtype.name.lower()}")
    return x if name == "abs" and dtype not in SIGNED else native(ops[name], dtype, *operands)


def _refuse_subnormal_scalars(operands: Sequence[Tensor]) -> None:
    """A subnormal among weights does no harm. One on its own is meant to differ from zero."""
    for x in operands:
        if x.dtype in LEAST_NORMAL and x.size == 1 and x.constant is not None:
            if 0 < abs(number := float(x.constant.item())) < (least := LEAST_NORMAL[x.dtype]):
                raise Unsupported(
                    f"the constant {number:.3g} is subnormal, and XLA takes it for zero: "
                    f"make it at least {least * 1.01:.2g}"
                )


def _of_floats(name: str, x: Tensor, others: Sequence[Tensor]) -> Tensor:
    if x.dtype in FLOATS_16 and name not in ("abs", "max", "min", "neg"):  # Those do not round.
        return x.widened().apply(name, *(each.widened() for each in others)).cast(x.dtype)
    if name in _BY_ATAN2 and x.dtype == DOUBLE:
        return _BY_ATAN2[name](x)
    if name in (*_BY_ATAN2, "erf", "log10") or functions.is_unsafe(name, x.dtype):
        return functions.written_out(name, [x, *others])
    if name not in _OF_FLOATS:
        raise Unsupported(f"{name} is not defined for {x.dtype.name.lower()}")
    y = native(_OF_FLOATS[name], x.dtype, x, *others)
    if name in ("max", "min"):  # XLA's CPU back end drops a NaN in the second operand.
        for each in (x, *others):
            y = each.ne(each).where(each, y)
    return unfused(y) if name == "mul" and not emitter_of(x).is_in_combiner else y


def _cast(x: Tensor, dtype: DataType) -> Tensor:
    if dtype == BOOL:
        return x.ne(0)
    if (via := detour(x.dtype, dtype)) is not None:
        return x.cast(via).cast(dtype)
    if (x.dtype, dtype) == (DOUBLE, FLOAT16):  # XLA would round twice.
        return _rounded_to_odd(x).cast(dtype)
    if (x.dtype, dtype) == (FLOAT, BFLOAT16):  # By default, XLA drops a cast there and back.
        x = _rounded_to_bfloat16(x)
    return native("convert", dtype, x)


def _rounded_to_bfloat16(x: Tensor) -> Tensor:
    """Returns a float. IREE crashes on a `reduce_precision` of dynamic shape."""
    if is_static(x.shape):
        return native(
            "reduce_precision", FLOAT, x, exponent_bits="8 : i32", mantissa_bits="7 : i32"
        )
    bits, lost = x.bitcast(INT32), 2**16 - 1
    return x.ne(x).where(x, ((bits + lost // 2 + ((bits >> 16) & 1)) & ~lost).bitcast(FLOAT))


def _rounded_to_odd(x: Tensor) -> Tensor:
    """A double as a float that rounds to float16 just as the double does."""
    bits, lost = x.bitcast(INT64), 2**29 - 1  # Float has that many fewer bits.
    return ((bits | (bits & lost) + lost) & ~lost).bitcast(DOUBLE).cast(FLOAT)
