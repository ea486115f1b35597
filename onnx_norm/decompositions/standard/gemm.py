"""alpha A B + beta C."""

from __future__ import annotations

from lowering.common.dtypes import INTEGERS, WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

_USES = "Add MatMul Mul Transpose"


def _has_matrices(a: Expr, b: Expr) -> bool:
    return a.rank <= 2 and b.rank <= 2


def _has_whole_factors(a: Expr, b: Expr, *, alpha: float, beta: float) -> bool:
    return _has_matrices(a, b) and alpha.is_integer() and beta.is_integer()


@decomposition("Gemm", types=WIDE_FLOATS, uses=_USES, grade=Grade.ROUNDING, when=_has_matrices)
@decomposition("Gemm", types=INTEGERS, uses=_USES, when=_has_whole_factors)
def gemm(
    a: Expr, b: Expr, c: Expr | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Expr:
    product = (op.Transpose(a) if transA else a) @ (op.Transpose(b) if transB else b)
    product = _scaled(product, alpha)
    # As in BLAS, C is not read if beta is 0, so a NaN in it does not spread.
    return product if c is None or beta == 0 else product + _scaled(c, beta)


def _scaled(x: Expr, factor: float) -> Expr:
    if factor == 1:
        return x
    return x * (int(factor) if x.dtype.is_integer() else factor)
