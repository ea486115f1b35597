"""The remainder of floats by long division, in which each subtraction is exact."""

from __future__ import annotations

import math

from lowering.common.dtypes import FLOAT, WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, loop, op

# A step for each exponent of double, on the way up and on the way down.
_MOST_STEPS = 2 * 2100


@decomposition(
    "Mod",
    since=11,
    types=WIDE_FLOATS,
    uses="Abs Add And Less Loop Mul Neg Not ReduceSum Sub Where",
    fixed={"fmod": 1},
)
def float_mod(x: Expr, y: Expr) -> Expr:
    divisor = abs(y)
    dividend = op.Where((abs(x) < math.inf) & op.Less(0, divisor), abs(x), math.nan)

    def step(iteration: Expr, rest: Expr, multiple: Expr) -> list[Expr]:
        """The divisor's multiple doubles until it reaches half of the rest, and then halves."""
        grows, half = multiple + multiple < rest, multiple * 0.5
        lower = op.Where(half < divisor, divisor, half)
        return [
            op.Where(~grows & ~(rest < multiple), rest - multiple, rest),
            op.Where(grows, multiple + multiple, lower),
        ]

    def is_done(rest: Expr, multiple: Expr) -> Expr:
        is_left = op.Less(0, rest) & ~(rest < divisor)
        return op.ReduceSum(is_left.cast(FLOAT), keepdims=0) < 1

    start = [dividend, dividend * 0 + divisor]
    rest, _ = loop(x.index(_MOST_STEPS), start, step, is_done=is_done)
    return op.Where(x < 0, -rest, rest)
