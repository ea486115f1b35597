"""Pow, for a kernel that is right only for a positive finite base and a finite exponent."""

from __future__ import annotations

import math

import numpy as np

from lowering.common.dtypes import FLOAT
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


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
    """The other cases are as in C's pow."""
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
