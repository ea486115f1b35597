"""Elementwise arithmetic, powers and broadcasts. Quotients and remainders are in `division`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lowering.common.dtypes import (
    BOOL,
    FLOAT,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    SIGNED,
    UINT64,
    UNSIGNED,
    WIDE_FLOATS,
    finite_range,
)
from onnx_norm.analysis.symbolic import sizes_of
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import stretched
from onnx_norm.decompositions.standard._faults import by_choice
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.targets.patterns.chains import BIASED, LINEAR
from onnx_norm.targets.patterns.shapes import BROADCASTING
from onnx_norm.types.elements import holds


@decomposition("Ceil Floor Round", types=INTEGERS, uses="")
@decomposition("Abs PRelu Relu", types=UNSIGNED, uses="")
def unchanged(x: Expr, *_: Expr) -> Expr:
    """These operators change no integer of these types."""
    return x


@decomposition(
    "Abs", since=9, types=[*SIGNED, *FLOATS], uses="Less Sub Where", lifts="constant-operands"
)
def abs_by_choice(x: Expr) -> Expr:
    """Serves a consumer that takes all arithmetic on shapes to be positive, and drops its Abs."""
    return op.Where(x < 0, 0 - x, x)


@decomposition("Sign", types=UNSIGNED, uses="")
def sign(x: Expr) -> Expr:
    """The sign of an unsigned integer is a test for zero."""
    return x.cast(BOOL).cast(x.dtype)


@by_choice("Sign", uses="Less Where")
def sign_by_choice(x: Expr) -> Expr:
    return op.Where(x < 0, -1, op.Where(op.Less(0, x), 1, x))


@decomposition("Sum", types=INTEGERS, uses="Add")
def add_all(*operands: Expr) -> Expr:
    return functools.reduce(op.Add, operands)


@decomposition("Mean", types=WIDE_FLOATS, uses="Div Sum")
def mean(*operands: Expr) -> Expr:
    return op.Sum(*operands) / len(operands)


@decomposition("Max Min Sum", lifts="many-operands")
def pairwise(*operands: Expr, op_type: str) -> Expr:
    """Applies a variadic operator to two operands at a time."""
    return functools.reduce(op[op_type], operands)


@by_choice("Max Min", uses="Equal Less Where")
def extreme_by_choice(*operands: Expr, op_type: str) -> Expr:
    """Keeps the NaN that a kernel's maximum or minimum may lose."""

    def chosen(a: Expr, b: Expr) -> Expr:
        a, b = (b, a) if _has_no_nan(a) else (a, b)
        y = op.Where(a < b if op_type == "Max" else b < a, b, a)
        return y if _has_no_nan(b) else op.Where(op.Equal(b, b), y, b)

    return functools.reduce(chosen, operands)


def _has_no_nan(x: Expr) -> bool:
    return x.elements is not None and not np.isnan(x.elements).any()


@decomposition("Pow", since=8, uses="Expand Pow Shape", lifts="widening-exponent", guards=True)
def expanded_base(x: Expr, exponent: Expr) -> Expr:
    """Serves a consumer that multiplies out a constant exponent, and forgets its shape."""
    if (fixed := exponent.elements) is not None and fixed.size == 1 and not fixed.any():
        return op.Expand(x.constant(fixed + 1), op.Shape(x))
    return op.Pow(op.Expand(x, op.Shape(exponent)), exponent)


@decomposition(BROADCASTING, since=8, uses="Expand", lifts="stretched-input", guards=True)
def expanded_operands(*operands: Expr, op_type: str, **attributes: Any) -> Expr:
    """Each dynamic size is expanded to the static one that another operand has there."""
    shapes = (sizes_of(x.builder.facts).dims(x.value) for x in operands)
    static = np.broadcast_shapes(*([1 if n is None else n for n in dims] for dims in shapes))

    def expanded(x: Expr) -> Expr:
        sizes = [
            static[axis] if (x.dims or [])[axis] is None else 1
            for axis in range(-max(x.rank, 0), 0)
        ]
        return stretched(x, sizes)

    return op[op_type](*map(expanded, operands), **attributes)


@decomposition(f"{LINEAR} {BIASED}", types=FLOATS, uses="Max", lifts="merged-constants")
def behind_a_barrier(*operands: Expr | None, op_type: str, **attributes: Any) -> Expr:
    """Serves a consumer that merges constants, and so makes (x + c) - c into x.

    A value's maximum with itself keeps its proved range, and no constant is merged across it.
    """

    def step(*operands: Expr | None) -> Expr:
        y = op[op_type](*operands, **attributes)
        return op.Max(y, y)

    if op_type == "Sum":
        return functools.reduce(step, [x for x in operands if x is not None])
    return step(*operands)


# Modulo 2**64, powers repeat with this period once the exponent is past 64.
_PERIOD = 2**62


@decomposition(
    "Pow",
    types=INTEGERS,
    uses="Abs Add And Div Equal Less Mod Mul Not Where",
    when=lambda x, exponent: x.dtype == exponent.dtype,
)
def integer_pow(x: Expr, exponent: Expr) -> Expr:
    """Raises to a power by repeated squaring, which is exact and wraps."""
    base, fixed = x.cast(INT32 if holds(INT32, x.dtype) else INT64), exponent.elements
    if fixed is not None and fixed.ndim == 0 and fixed > 0:
        return _fixed_power(base, int(fixed)).cast(x.dtype)
    return _any_power(base, exponent).cast(x.dtype)


def signed_exponent(exponent: Expr) -> Expr:
    """Returns an int64 that gives the same powers as a uint64, which a cast may make negative."""
    wrapped = exponent.cast(INT64)
    congruent = op.Mod(wrapped, _PERIOD) + _PERIOD
    return op.Where(wrapped < 0, congruent, wrapped)


def _fixed_power(x: Expr, exponent: int) -> Expr:
    if exponent == 1:
        return x
    even = _fixed_power(x * x, exponent // 2)
    return even * x if exponent % 2 else even


def _any_power(x: Expr, exponent: Expr) -> Expr:
    zero, one, two = map(x.constant, range(3))
    dtype = exponent.dtype
    signed = signed_exponent(exponent) if dtype == UINT64 else exponent.cast(x.dtype)
    rest, square, result = signed, x, one
    for bit in range(min(int(finite_range(dtype)[1]).bit_length(), 63)):
        square = _squared(square) if bit else x
        half = rest / two
        result = op.Where(op.Equal(half + half, rest), result, result * square if bit else x)
        rest = half
    if not dtype.is_signed():
        return result
    # A negative exponent gives a fraction, which truncates to 0, unless the base is 1 or -1.
    return op.Where((signed < zero) & ~op.Equal(abs(x), one), zero, result)


def _squared(x: Expr) -> Expr:
    """Squares a constant here, since a consumer's constant folding may stop at an overflow."""
    fixed = x.elements
    return x * x if fixed is None else x.constant(np.multiply(fixed, fixed))


@decomposition(
    "Pow",
    since=11,
    types=[FLOAT],
    uses="Abs Add And Div Equal Floor Less Mul Neg Not Pow Sub Where",
    lifts="special-powers",
    guards=True,
    grade=Grade.ROUNDING,
    when=lambda x, exponent: x.dtype == exponent.dtype,
)
def special_powers(x: Expr, exponent: Expr) -> Expr:
    """Serves a kernel that is right only for a positive finite base and a finite exponent.

    The other cases are as in C's pow.
    """
    if (fixed := exponent.elements) is not None and (np.isfinite(fixed) & (fixed < 0)).all():
        return 1 / op.Pow(x, x.constant(-fixed))
    size = abs(x)
    growth = (size - 1) * exponent
    limit = op.Where(growth < 0, 0, growth * math.inf)
    is_regular = op.Less(0, size) & (size < math.inf) & (abs(exponent) < math.inf)
    y = op.Where(is_regular, op.Pow(size, exponent), limit)
    y = op.Where(~op.Equal(size, 1) & ~op.Equal(exponent, 0), y, 1)
    is_whole, is_even = (op.Equal(op.Floor(each), each) for each in (exponent, exponent * 0.5))
    # The reciprocal shows the sign of a zero.
    y = op.Where((x + 1 / x < 0) & is_whole & ~is_even, -y, y)
    return op.Where((x < 0) & (size < math.inf) & ~is_whole, math.nan, y)
