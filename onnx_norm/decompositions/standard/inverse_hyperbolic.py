"""asinh and acosh, without the overflow of x²."""

from __future__ import annotations

import functools
import math

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard.log1p import log1p
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

_inverse = functools.partial(decomposition, since=11, types=WIDE_FLOATS, grade=Grade.ROUNDING)
_USES = "Abs Add Div Equal Less Log Mul Sqrt Sub Where"
# From here on, both are log(2x), even in double.
_LARGE = 2.0**28


@_inverse("Asinh", uses=f"Neg {_USES}")
def asinh(x: Expr) -> Expr:
    size = abs(x)
    y = _unless_large(size, log1p(size + x * x / (1 + op.Sqrt(1 + x * x))))
    return op.Where(x < 0, -y, y)


@_inverse("Acosh", uses=_USES)
def acosh(x: Expr) -> Expr:
    excess = x - 1
    return _unless_large(x, log1p(excess + op.Sqrt(excess) * op.Sqrt(x + 1)))


def _unless_large(x: Expr, y: Expr) -> Expr:
    return op.Where(x < _LARGE, y, op.Log(x) + math.log(2))
