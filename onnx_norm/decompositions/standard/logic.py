"""Comparisons, choices and bit operations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from lowering.common.dtypes import FLOAT, FLOATS, INT32, INTEGERS, UINT8, UINT16, UINT32
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Greater", types=FLOATS, uses="Less", lifts="finite_only")
@decomposition("GreaterOrEqual", types=FLOATS, uses="LessOrEqual", lifts="finite_only")
def mirrored_comparison(x: Expr, y: Expr, *, op_type: str) -> Expr:
    """A kernel may take `x > y` for "not less or equal", which is true of NaN. `y < x` is not."""
    return op[op_type.replace("Greater", "Less")](y, x)


@decomposition("IsNaN", since=11, types=FLOATS, uses="Equal Not")
def is_nan(x: Expr) -> Expr:
    """Only NaN differs from itself."""
    return ~op.Equal(x, x)


@decomposition("IsInf", since=11, types=FLOATS, uses="Abs Equal")
def is_inf(x: Expr, *, detect_negative: int, detect_positive: int) -> Expr:
    """An infinity equals itself, and nothing equals NaN."""
    if detect_negative and detect_positive:
        return op.Equal(abs(x), math.inf)
    return op.Equal(x, -math.inf if detect_negative else math.inf if detect_positive else math.nan)


@decomposition("IsInf", types=INTEGERS, uses="IsInf")
@decomposition("IsNaN", types=INTEGERS, uses="IsNaN")
def float_test(x: Expr, *, op_type: str, **attributes: Any) -> Expr:
    """Tests an integer as a float, in which it stays finite."""
    return op[op_type](x.cast(FLOAT), **attributes)


@decomposition("Where", uses="Equal Where", lifts="fused-condition")
def compared_condition(condition: Expr, x: Expr, y: Expr) -> Expr:
    """A Cast keeps a Where from being fused with what computes its condition."""
    return op.Where(op.Equal(condition.cast(INT32), 1), x, y)


# 2**n for each shift n, as int32 has those bits. A shift of 32 or more leaves nothing.
_POWERS = np.array([1 << n for n in range(32)] + [0], np.uint32).view(np.int32)


@decomposition(
    "BitShift",
    types=[UINT8, UINT16, UINT32],
    uses="Add BitwiseAnd Div Gather Less Mul Not Or Where",
)
def shift_by_arithmetic(x: Expr, amount: Expr, *, direction: str) -> Expr:
    """A shift of up to 32 bits is a product or a quotient in int32.

    To the right, the top bit is moved apart from the others, since it is int32's sign.
    """
    word, n = x.cast(INT32), amount.cast(INT32)
    place = op.Where((n < 0) | ~(n < 32), 32, n)

    def for_amount(table: npt.ArrayLike) -> Expr:
        return op.Gather(word.constant(table), place)

    if direction == "LEFT":
        return (word * for_amount(_POWERS)).cast(x.dtype)
    rest = op.BitwiseAnd(word, for_amount([2**31 - 1] * 31 + [0, 0]))
    top = (word < 0).cast(INT32) * for_amount([*_POWERS[31::-1], 0])
    return (rest / for_amount([*_POWERS[:31], 1, 1]) + top).cast(x.dtype)
