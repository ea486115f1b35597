"""Products of float matrices, and distances between their rows."""

from __future__ import annotations

from typing import Any

from onnx_norm.decompositions._shared import squared_distances
from onnx_norm.decompositions.microsoft._activations import activated
from onnx_norm.decompositions.microsoft._common import runtime_differs
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft, rank_of
from onnx_norm.rewriter.expr import Expr, op


@microsoft("FusedGemm", widen=True)
def fused_gemm(
    a: Expr, b: Expr, c: Expr | None = None, *, activation: str = "", **attributes: Any
) -> Expr:
    prefix = "activation_"
    parameters = {k.removeprefix(prefix): v for k, v in attributes.items() if k.startswith(prefix)}
    product = {k: v for k, v in attributes.items() if not k.startswith(prefix)}
    return activated(op.Gemm(a, b, c, **product), activation, parameters)


@microsoft("FusedMatMul TransposeMatMul", widen=True)
def fused_mat_mul(
    a: Expr,
    b: Expr,
    *,
    site: Site,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    if transA and a.rank > 1 and b.rank == 1:
        runtime_differs(site, "reshapes A, and does not transpose it, where B is a vector")
    product = _transposed(a, "A", transA, transBatchA) @ _transposed(b, "B", transB, transBatchB)
    return product if alpha == 1 else product * alpha


def _transposed(x: Expr, name: str, swaps: int, has_rows_first: int) -> Expr:
    if not (swaps or has_rows_first) or rank_of(x, name) < 2:
        return x
    order = list(range(x.rank))
    if has_rows_first:
        order.insert(-1, order.pop(0))
    if swaps:
        order[-2:] = reversed(order[-2:])
    return x.transpose(*order)


@microsoft("CDist")
def distances(a: Expr, b: Expr, *, metric: str = "sqeuclidean") -> Expr:
    """Returns the distance between each row of a and each row of b."""
    if metric not in ("euclidean", "sqeuclidean"):
        raise Uncovered(f"the metric '{metric}'")
    squares = squared_distances(a, b)
    return op.Sqrt(squares) if metric == "euclidean" else squares
