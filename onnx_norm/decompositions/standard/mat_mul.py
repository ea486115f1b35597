"""MatMul on operands of equal batches and of rank 2 or more, or without its kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable

from lowering.common.dtypes import (
    INTEGERS,
)
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard.sum_by_cum_sum import total
from onnx_norm.rewriter.expr import Expr, op


def _is_ranked(a: Expr, b: Expr) -> bool:
    return a.rank > 0 and b.rank > 0


_mat_mul = functools.partial(decomposition, "MatMul", when=_is_ranked)


@_mat_mul(uses="MatMul Squeeze Unsqueeze", lifts="vector-operands")
def mat_mul_of_matrices(a: Expr, b: Expr) -> Expr:
    return _as_matrices(a, b, lambda left, right: left @ right)


@_mat_mul(
    since=8,
    uses="Concat Expand Gather MatMul Shape Unsqueeze",
    lifts="broadcast-batches",
    guards=True,
)
def mat_mul_of_equal_batches(a: Expr, b: Expr) -> Expr:
    def expanded(x: Expr, other: Expr) -> Expr:
        shared = range(-min(x.rank, other.rank), -2)
        sizes = [
            other.size(axis % other.rank) if (x.dims or [])[axis] in (1, None) else 1
            for axis in shared
        ]
        return op.Expand(x, x.vector(*sizes, 1, 1)) if any(size != 1 for size in sizes) else x

    return expanded(a, b) @ expanded(b, a)


@_mat_mul(
    since=11, types=INTEGERS, uses="Concat CumSum Gather Mul Shape Slice Squeeze Unsqueeze Pad"
)
def mat_mul_by_cum_sum(a: Expr, b: Expr) -> Expr:
    """It holds every product at once, so it is for small operands."""

    def product(left: Expr, right: Expr) -> Expr:
        terms = left.unsqueeze(-1) * right.unsqueeze(-3)
        return op.Squeeze(total(terms, terms.rank - 2), axes=[-2])

    return _as_matrices(a, b, product)


def _as_matrices(a: Expr, b: Expr, product: Callable[[Expr, Expr], Expr]) -> Expr:
    rank = max(a.rank, b.rank, 2)
    added = [axis for axis, x in ((rank - 2, a), (rank - 1, b)) if x.rank == 1]
    y = product(a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b)
    return op.Squeeze(y, axes=added) if added else y
