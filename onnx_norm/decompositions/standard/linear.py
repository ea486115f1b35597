"""Matrix products and Einsum."""

from __future__ import annotations

import functools
import string
from collections.abc import Callable, Iterable

from lowering.common.dtypes import INTEGERS, WIDE_FLOATS
from lowering.common.einsum import parse_equation
from onnx_norm.analysis.symbolic import sizes_of
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import padded_at_end, stretched
from onnx_norm.decompositions.standard.reductions import sum_along
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, Size, op


def _has_matrices(a: Expr, b: Expr) -> bool:
    return a.rank <= 2 and b.rank <= 2


def _has_whole_factors(a: Expr, b: Expr, *, alpha: float, beta: float) -> bool:
    return _has_matrices(a, b) and alpha.is_integer() and beta.is_integer()


@decomposition(
    "Gemm",
    types=WIDE_FLOATS,
    uses="Add MatMul Mul Transpose",
    grade=Grade.ROUNDING,
    when=_has_matrices,
)
@decomposition("Gemm", types=INTEGERS, uses="Add MatMul Mul Transpose", when=_has_whole_factors)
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


def has_ranks(a: Expr, b: Expr) -> bool:
    return a.rank > 0 and b.rank > 0


_mat_mul = functools.partial(decomposition, "MatMul", when=has_ranks)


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
    known = sizes_of(a.builder.facts)

    def expanded(x: Expr, other: Expr) -> Expr:
        own, theirs = (known.shape(each.value) or [] for each in (x, other))
        sizes = [
            1 if known.terms.broadcast(own[axis], theirs[axis]) == own[axis] else other.size(axis)
            for axis in range(-min(x.rank, other.rank), -2)
        ]
        return stretched(x, [*sizes, 1, 1])

    left = expanded(a, b)
    return left @ expanded(b, left)


@_mat_mul(since=11, uses="MatMul Pad", lifts="empty-sums")
def mat_mul_with_a_zero_term(a: Expr, b: Expr) -> Expr:
    return padded_at_end(a, -1, 1) @ padded_at_end(b, max(b.rank - 2, 0), 1)


@_mat_mul(
    since=11, types=INTEGERS, uses="Concat CumSum Gather Mul Shape Slice Squeeze Unsqueeze Pad"
)
def mat_mul_by_cum_sum(a: Expr, b: Expr) -> Expr:
    """Sums the terms by CumSum. All are held at once, so this is for small operands."""

    def product(left: Expr, right: Expr) -> Expr:
        terms = left.unsqueeze(-1) * right.unsqueeze(-3)
        return op.Squeeze(sum_along(terms, terms.rank - 2), axes=[-2])

    return _as_matrices(a, b, product)


def _as_matrices(a: Expr, b: Expr, product: Callable[[Expr, Expr], Expr]) -> Expr:
    rank = max(a.rank, b.rank, 2)
    added = [axis for axis, x in ((rank - 2, a), (rank - 1, b)) if x.rank == 1]
    y = product(a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b)
    return op.Squeeze(y, axes=added) if added else y


@decomposition(
    "Einsum",
    uses="Concat Einsum Expand Gather Shape Unsqueeze",
    lifts="irregular-einsum",
)
def regular_einsum(*operands: Expr, equation: str) -> Expr:
    """Gives each axis a letter, and leaves no operand that broadcasts or repeats a label."""
    terms, result = parse_equation(equation, [x.rank for x in operands])
    unnamed = sorted({label for term in terms for label in term if not label.isalpha()})
    letters = dict(
        zip(unnamed, (c for c in string.ascii_letters if c not in equation), strict=False)
    )

    def spelled(labels: Iterable[str]) -> str:
        return "".join(letters.get(label, label) for label in labels)

    def repeats(label: str, own: Expr) -> Size:
        """Returns the size that another operand has on this axis."""
        pairs = zip(operands, terms, strict=True)
        sizes = [x.size(term.index(label)) for x, term in pairs if label in term and x is not own]
        return next((size for size in sizes if size != 1), 1) if label in letters else 1

    regular = []
    for x, term in zip(operands, terms, strict=True):
        y = stretched(x, [repeats(label, x) for label in term])
        if len(distinct := dict.fromkeys(term)) < len(term):
            y = op.Einsum(y, equation=f"{spelled(term)}->{spelled(distinct)}")
        regular.append(y)
    inputs = ",".join(spelled(dict.fromkeys(term)) for term in terms)
    return op.Einsum(*regular, equation=f"{inputs}->{spelled(result)}")
