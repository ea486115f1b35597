"""The p-th root of the sum of |x|^p."""

from __future__ import annotations

import functools

from lowering.common.dtypes import FLOATS, WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

_USES = "Abs Mul Pow ReduceSum Sqrt"


@decomposition(
    "GlobalLpPool", types=WIDE_FLOATS, uses=_USES, grade=Grade.ROUNDING, when=lambda x: x.rank > 2
)
def global_lp_pool(x: Expr, *, p: int) -> Expr:
    return lp_root(op.ReduceSum(lp_terms(x, p), axes=[*range(2, x.rank)]), p)


_normalization = functools.partial(
    decomposition, "LpNormalization", uses=f"{_USES} Div Equal Where", grade=Grade.ROUNDING
)


@_normalization(types=WIDE_FLOATS)
@_normalization(types=FLOATS, lifts="finite_only", widen=True)
def lp_normalization(x: Expr, *, axis: int, p: int) -> Expr:
    norm = lp_root(op.ReduceSum(lp_terms(x, p), axes=[axis]), p)
    return x / op.Where(op.Equal(norm, 0), 1, norm)


def lp_terms(x: Expr, p: int) -> Expr:
    if p == 1:
        return abs(x)
    return x * x if p == 2 else op.Pow(abs(x), p)


def lp_root(total: Expr, p: int) -> Expr:
    if p == 1:
        return total
    return op.Sqrt(total) if p == 2 else op.Pow(total, 1 / p)
