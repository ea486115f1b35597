"""Kernels that are right for finite values, with their other results put right."""

from __future__ import annotations

import functools
import math

from lowering.common.dtypes import FLOATS
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard.by_choice import relu_by_choice
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

_guard = functools.partial(
    decomposition, since=9, types=FLOATS, lifts="finite_only", guards=True, grade=Grade.ROUNDING
)
# From here on, Gelu(x) rounds to x, even in double.
_LINEAR_FROM = 10


@_guard("Exp", uses="Abs Exp Less Mul Where", widen=True)
def guarded_exp(x: Expr) -> Expr:
    """As a square, since a kernel that clamps its operand also overflows early."""
    root = op.Exp(x * 0.5)
    return op.Where(abs(x) < math.inf, root * root, relu_by_choice(x))


@_guard("Gelu", uses="Gelu Less Where")
def guarded_gelu(x: Expr, **approximate: str) -> Expr:
    return op.Where(x < _LINEAR_FROM, op.Gelu(x, **approximate), x)


@_guard("Softmax", uses="Div ReduceSum Softmax", when=lambda x: x.rank > 0, widen=True)
def guarded_softmax(x: Expr, *, axis: int, site: Site) -> Expr:
    """A row that should be NaN comes out as zeros, or with some NaN. Any other sums to 1."""
    y = op.Softmax(x, axis=axis)
    return y / op.ReduceSum(y, axes=_row_axes(x, axis, site))


@_guard("LogSoftmax", uses="Less LogSoftmax ReduceSum Where", when=lambda x: x.rank > 0, widen=True)
def guarded_log_softmax(x: Expr, *, axis: int, site: Site) -> Expr:
    """A row that should be NaN comes out with nothing finite in it."""
    y = op.LogSoftmax(x, axis=axis)
    finite = op.ReduceSum(op.Less(-math.inf, y).cast(y.dtype), axes=_row_axes(x, axis, site))
    return op.Where(finite < 1, math.nan, y)


def _row_axes(x: Expr, axis: int, site: Site) -> list[int]:
    first = axis % x.rank
    return [first] if site.context.opset >= 13 else [*range(first, x.rank)]
