"""Sin, Cos and Tan of a large angle, less its whole turns, as Payne and Hanek take them off."""

from __future__ import annotations

import math

from lowering.common.dtypes import FLOAT, FLOAT16
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard.corrected_quotient import halves
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

# 1 / 2π in base 2¹², to as many places as the greatest float needs.
_TURNS = (651, 3680, 3513, 913, 84, 2687, 157, 1524, 2004, 3383, 1795, 1752, 2646)
# It keeps the last digits from underflowing.
_SHIFT = 2.0**32
_LARGE = 2**10


@decomposition(
    "Cos Sin Tan",
    since=11,
    types=[FLOAT, FLOAT16],
    uses="Abs Add Floor Less Mul ReduceSum Sub Unsqueeze Where",
    lifts="large-angles",
    guards=True,
    widen=True,
    grade=Grade.ROUNDING,
)
def reduced_angle(x: Expr, *, op_type: str) -> Expr:
    """Each product is of two numbers of 12 bits, so its fraction is exact."""
    digits = x.constant([n * _SHIFT / 2 ** (12 * place) for place, n in enumerate(_TURNS, 1)])
    high, low = (_fraction(half * digits) for half in halves((x * (1 / _SHIFT)).unsqueeze(-1)))
    turns = _fraction(op.ReduceSum(high + low, axes=[-1], keepdims=0))
    return op[op_type](op.Where(abs(x) < _LARGE, x, turns * math.tau))


def _fraction(x: Expr) -> Expr:
    return x - op.Floor(x + 0.5)
