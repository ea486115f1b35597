"""Comparisons, logic and bit operations."""

from __future__ import annotations

import math

from lowering.common.dtypes import BOOL
from lowering.core.registry import rule
from lowering.core.tensor import Tensor
from lowering.ops.arithmetic import primitives

primitives({"Equal": "eq", "Less": "lt", "And": "and", "Or": "or", "Xor": "xor"}, since=7)
primitives({"LessOrEqual": "le", "Not": "not"})
primitives({"BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor", "BitwiseNot": "not"})


@rule("Greater", since=7)
def greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@rule("GreaterOrEqual")
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@rule("Where")
def where(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return condition.where(then, otherwise)


@rule("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return x.ne(x)


@rule("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    negative, positive = (x.builder.constant(on, BOOL) for on in (detect_negative, detect_positive))
    return negative.where(x.eq(-math.inf), False) | positive.where(x.eq(math.inf), False)
