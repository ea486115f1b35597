"""Einsum as matrix products."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from lowering.common.dtypes import INTEGERS, WIDE_FLOATS
from lowering.common.einsum import parse_equation
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along, size_product, stretched
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, Size, op


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    x: Expr
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> list[Size]:
        return [self.x.size(self.labels.index(label)) for label in labels]

    def arranged(self, labels: Sequence[str]) -> Expr:
        """Returns it with its axes in this order, and size 1 for the labels that it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        y = self.x if order == sorted(order) else self.x.transpose(*order)
        added = [axis for axis, label in enumerate(labels) if label not in self.labels]
        return y.unsqueeze(*added) if added else y

    def matrices(self, batch: list[str], rows: list[str], columns: list[str]) -> Expr:
        y = self.arranged([*batch, *(rows or ["rows"]), *(columns or ["columns"])])
        if max(len(rows), len(columns)) == 1:
            return y
        return y.reshape_to(
            *self.sizes(batch), *(size_product(self.sizes(g)) for g in (rows, columns))
        )

    def summed(self, kept: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        y = op.ReduceSum(self.x, axes=axes, keepdims=0) if axes else self.x
        return _Term(y, [label for label in self.labels if label in kept])

    def stretched_to(self, other: _Term, labels: Collection[str]) -> _Term:
        pairs = zip(self.labels, self.x.dims or (), strict=True)
        sizes = [other.sizes([a])[0] if a in labels and n in (1, None) else 1 for a, n in pairs]
        return self._replace(x=stretched(self.x, sizes))


def _has_ranks(*operands: Expr) -> bool:
    return all(x.rank >= 0 for x in operands)


_USES = """Concat Equal Expand Gather MatMul Mul Range ReduceSum Reshape Shape Squeeze Transpose
    Unsqueeze Where"""


@decomposition("Einsum", types=WIDE_FLOATS, uses=_USES, grade=Grade.ROUNDING, when=_has_ranks)
@decomposition("Einsum", types=INTEGERS, uses=_USES, when=_has_ranks)
def einsum_by_products(*operands: Expr, equation: str) -> Expr:
    """Contracts two operands at a time, by about 5 nodes each. Only those products are held."""
    inputs, output = parse_equation(equation, [x.rank for x in operands])
    result, *terms = map(_diagonal, operands, inputs)
    while terms:
        # An outer product comes as late as it can.
        other = max(terms, key=lambda term: any(a in result.labels for a in term.labels))
        terms = [term for term in terms if term is not other]
        result = _contracted(result, other, {*output, *(a for t in terms for a in t.labels)})
    return result.summed(output).arranged(output)


def _diagonal(x: Expr, labels: list[str]) -> _Term:
    """Leaves each label only once."""
    for axis in reversed(range(len(labels))):
        if (first := labels.index(labels[axis])) != axis:
            rows, columns = (along(x.arange(x.size(i)), i, x.rank) for i in (first, axis))
            x = op.ReduceSum(op.Where(rows.eq(columns), x, 0), axes=[axis], keepdims=0)
    return _Term(x, list(dict.fromkeys(labels)))


def _contracted(a: _Term, b: _Term, kept: set[str]) -> _Term:
    """Returns the product, summed over all labels but `kept`."""
    a, b = a.summed({*kept, *b.labels}), b.summed({*kept, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = ([n for n in shared if (n in kept) == wanted] for wanted in (True, False))
    rows, columns = ([n for n in term.labels if n not in shared] for term in (a, b))
    labels = [*batch, *rows, *columns]
    if not inner:
        return _Term(a.arranged(labels) * b.arranged(labels), labels)
    # MatMul broadcasts its batches, but not the axis that it sums.
    a = a.stretched_to(b, inner)
    y = a.matrices(batch, rows, inner) @ b.stretched_to(a, inner).matrices(batch, inner, columns)
    if max(len(rows), len(columns)) > 1:
        y = y.reshape_to(*y.leading_sizes(len(batch)), *a.sizes(rows), *b.sizes(columns))
    elif unused := [len(batch) + i for i, group in enumerate((rows, columns)) if not group]:
        y = op.Squeeze(y, axes=unused)
    return _Term(y, labels)
