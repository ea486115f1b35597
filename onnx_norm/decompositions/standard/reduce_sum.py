"""An integer sum that is exact and wraps, even where ReduceSum goes through double."""

from __future__ import annotations

import math
from typing import Any

from lowering.common.dtypes import INT64, INTEGERS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op

# Three digits of this base cover 64 bits, and double holds a sum of 2**31 of them.
_DIGIT_BITS = 22


@decomposition("ReduceSum", types=INTEGERS, uses="Add Div Mul ReduceSum:int64 Sub")
def reduce_sum(x: Expr, *axes: Expr, **attributes: Any) -> Expr:
    base = x.constant(2**_DIGIT_BITS, INT64)

    def summed(rest: Expr, digits: int) -> Expr:
        if digits == 1:
            return op.ReduceSum(rest, *axes, **attributes)
        higher = rest / base
        lowest = summed(rest - higher * base, 1)
        return summed(higher, digits - 1) * base + lowest

    return summed(x.cast(INT64), math.ceil(x.dtype.bitwidth / _DIGIT_BITS)).cast(x.dtype)
