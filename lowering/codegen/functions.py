"""Math functions of a float with no call and no branch, so that LLVM vectorizes them.

Each is within 2 units in the last place on the whole range, and keeps NaN, infinities, the sign of
zero and subnormal results. Upstream's approximations do not. The polynomials are minimax fits.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence

from lowering.codegen.text import Function
from lowering.memory import memrefs
from lowering.mlir import walk
from lowering.mlir.bindings import Module, Operation, mlir

PREFIX = "inline."
# These are one instruction on most machines. As calls of libm, they would stop vectorizing.
_INTRINSICS = {
    "math.absf": "fabs",
    "math.ceil": "ceil",
    "math.copysign": "copysign",
    "math.floor": "floor",
    "math.roundeven": "rint",  # The same in the default rounding mode, and C99 has it.
    "math.sqrt": "sqrt",
}

# Of (exp(r) - 1 - r) / r², for |r| up to log(2) / 2.
_EXP = 0.499999934, 0.166665205, 0.0416683899, 0.00836873557, 0.00138145598
# Of (expm1(x) - x) / x², for |x| up to 1. This one is the series.
_EXPM1 = tuple(1 / math.factorial(n) for n in range(2, 12))
# Of (tanh(x) / x - 1) / x² in x², for |x| up to 0.625.
_TANH = -0.333332839, 0.133314913, -0.0537434981, 0.0206505872, -0.00571704495
# Of erf(x) / x - 1 in x², for |x| up to 1.
_ERF = (
    0.128379166,
    -0.376126271,
    0.112836002,
    -0.0268544447,
    0.00518953546,
    -8.02084232e-4,
    7.88912301e-5,
)
# Of log(erfc(x)) in x - 1, for x from 1 to 4.
_LOG_ERFC = (
    -1.84960552,
    -2.63896682,
    -0.843118336,
    -0.0415006883,
    0.00989089202,
    -1.8261633e-3,
    1.85574025e-4,
)
# Of (2 atanh(s) / s - 2) / s² in s², for |s| up to 0.172. This one is the series too.
_ATANH = tuple(2 / n for n in range(3, 11, 2))
# The bits of the root of a half.
_ROOT_HALF = 0x3F3504F3
# The first has few bits, so its multiples are exact.
_LOG_2 = 0.693359375, math.log(2) - 0.693359375
# Adding this leaves the nearest integer in the low bits.
_ROUNDING = 1.5 * 2**23


class _Scalar(Function):
    """A function of the float `%x`. A number stands for a constant."""

    def __init__(self, name: str) -> None:
        super().__init__(PREFIX + name, {"%x": "f32"}, "f32")

    def of(self, name: str, *operands: str | float) -> str:
        return self.apply(name, "f32", *map(self._named, operands))

    def on_bits(self, name: str, a: str, b: str | int) -> str:
        return self.apply(name, "i32", a, b if isinstance(b, str) else self.constant(b, "i32"))

    def fma(self, *operands: str | float) -> str:
        return self.multiply_add("f32", *map(self._named, operands))

    def polynomial(self, x: str, coefficients: Sequence[float]) -> str:
        *lower, highest = coefficients
        return functools.reduce(
            lambda y, c: self.fma(y, x, c), reversed(lower), self._named(highest)
        )

    def if_less(
        self, a: str | float, b: str | float, then: str | float, otherwise: str | float
    ) -> str:
        """A NaN is not less."""
        return self.of(
            "arith.select", self.compare("olt", "f32", *map(self._named, (a, b))), then, otherwise
        )

    def _named(self, x: str | float) -> str:
        if isinstance(x, str) or math.isfinite(x):
            return x if isinstance(x, str) else self.constant(x, "f32")
        return self.op(f"arith.constant 0x{struct.pack('>f', x).hex()} : f32")


def _exp_parts(code: _Scalar, x: str) -> tuple[str, str]:
    """Returns a float near 1, and the power of two by which it is exp(x), for |x| up to 104."""
    shifted = code.fma(x, 1 / math.log(2), _ROUNDING)
    power = code.of("arith.subf", shifted, _ROUNDING)
    rest = code.fma(power, -_LOG_2[1], code.fma(power, -_LOG_2[0], x))
    curve = code.fma(code.polynomial(rest, _EXP), code.of("arith.mulf", rest, rest), rest)
    bits = code.convert("arith.bitcast", shifted, "f32", "i32")
    return code.of("arith.addf", curve, 1), code.on_bits("arith.subi", bits, 0x4B400000)


def _scaled(code: _Scalar, x: str, power: str) -> str:
    bits = code.on_bits("arith.shli", code.on_bits("arith.addi", power, 127), 23)
    return code.of("arith.mulf", x, code.convert("arith.bitcast", bits, "i32", "f32"))


def _exp(code: _Scalar) -> str:
    """A masked score takes the way of 0, since an underflow is slow on some machines."""
    near, power = _exp_parts(code, code.if_less("%x", -104, 0, code.if_less(89, "%x", 89, "%x")))
    half = code.on_bits("arith.shrsi", power, 1)  # Two factors reach the subnormals, and infinity.
    y = _scaled(code, _scaled(code, near, half), code.on_bits("arith.subi", power, half))
    return code.if_less("%x", -104, 0, y)


def _expm1(code: _Scalar) -> str:
    """Beyond 1, subtracting from exp loses less than a bit."""
    square = code.of("arith.mulf", "%x", "%x")
    near = code.fma(code.polynomial("%x", _EXPM1), square, "%x")
    y = code.if_less(square, 1, near, code.of("arith.subf", _exp(code), 1))
    return code.of("math.copysign", y, "%x")


def _log(code: _Scalar, x: str = "%x", correction: str | float = 0) -> str:
    """For x = 2ⁿ (1 + f), it is n log(2) + 2 atanh(s), where s = f / (2 + f) and 2s = f - sf."""
    normal = code.if_less(x, 2**-126, code.of("arith.mulf", x, 2**23), x)
    bits = code.convert("arith.bitcast", normal, "f32", "i32")
    bits = code.on_bits("arith.subi", bits, _ROOT_HALF)
    power = code.convert("arith.sitofp", code.on_bits("arith.shrsi", bits, 23), "i32", "f32")
    power = code.if_less(x, 2**-126, code.of("arith.subf", power, 23), power)
    near = code.on_bits("arith.addi", code.on_bits("arith.andi", bits, 2**23 - 1), _ROOT_HALF)
    f = code.of("arith.subf", code.convert("arith.bitcast", near, "i32", "f32"), 1)
    s = code.of("arith.divf", f, code.of("arith.addf", f, 2))
    square = code.of("arith.mulf", s, s)
    curve = code.fma(code.polynomial(square, _ATANH), square, code.of("arith.negf", f))
    rest = code.fma(s, curve, code.fma(power, _LOG_2[1], correction))
    y = code.fma(power, _LOG_2[0], code.of("arith.addf", f, rest))
    y = code.if_less(0, x, y, code.if_less(x, 0, math.nan, -math.inf))
    return code.if_less(x, math.inf, y, x)


def _log1p(code: _Scalar) -> str:
    """What the sum rounds away is added back, times the logarithm's slope."""
    total = code.of("arith.addf", "%x", 1)
    lost = code.of("arith.subf", "%x", code.of("arith.subf", total, 1))
    y = _log(code, total, code.of("arith.divf", lost, total))
    return code.if_less(code.of("math.absf", "%x"), 2**-25, "%x", y)


def _tanh(code: _Scalar) -> str:
    size = code.of("math.absf", "%x")
    size = code.if_less(10, size, 10, size)
    square = code.of("arith.mulf", size, size)
    near = code.fma(code.of("arith.mulf", code.polynomial(square, _TANH), square), size, size)
    grown = _scaled(code, *_exp_parts(code, code.of("arith.addf", size, size)))
    far = code.of("arith.subf", 1, code.of("arith.divf", 2, code.of("arith.addf", grown, 1)))
    return code.of("math.copysign", code.if_less(size, 0.625, near, far), "%x")


def _erf(code: _Scalar) -> str:
    size = code.of("math.absf", "%x")
    size = code.if_less(4, size, 4, size)
    near = code.fma(code.polynomial(code.of("arith.mulf", size, size), _ERF), size, size)
    logarithm = code.polynomial(code.of("arith.subf", size, 1), _LOG_ERFC)
    far = code.of("arith.subf", 1, _scaled(code, *_exp_parts(code, logarithm)))
    return code.of("math.copysign", code.if_less(size, 1, near, far), "%x")


_WRITTEN_OUT: dict[str, Callable[[_Scalar], str]] = {
    "math.exp": _exp,
    "math.expm1": _expm1,
    "math.log": _log,
    "math.log1p": _log1p,
    "math.tanh": _tanh,
    "math.erf": _erf,
}


def inline_math(module: Module) -> None:
    """Replaces the math ops that LLVM can vectorize in another form. Needs a current context."""
    ops = [
        op for function in walk.operations(module.body) for op in walk.starting(function, "math.")
    ]
    for name in sorted({op.name for op in ops if _is_written_out(op)}):
        code = _Scalar(name)
        module.body.append(function := mlir.Operation.parse(code.text(_WRITTEN_OUT[name](code))))
        ops += walk.starting(function.operation, "math.")
    for op in ops:
        if _is_written_out(op):
            _replace(op, "func.call", callee=mlir.FlatSymbolRefAttr.get(PREFIX + op.name))
        elif op.name in _INTRINSICS:
            _replace(op, f"llvm.intr.{_INTRINSICS[op.name]}")


def _is_written_out(op: Operation) -> bool:
    return op.name in _WRITTEN_OUT and str(op.result.type) == "f32"


def _replace(op: Operation, name: str, **attributes: object) -> None:
    new = memrefs.create(name, op, list(op.operands), op.result.type, **attributes)
    op.result.replace_all_uses_with(new)
    op.erase()
