"""Einsum."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from lowering.common.einsum import parse_equation
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.registry import rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor, broadcast_dims


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    x: Tensor
    labels: list[str]

    def dims(self, labels: Sequence[str]) -> list[Dim]:
        return [self.x.shape[self.labels.index(a)] if a in self.labels else 1 for a in labels]

    def arranged(self, labels: Sequence[str]) -> Tensor:
        """With its axes in this order, and size 1 for the labels that it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return self.x.transpose(order).reshape(self.dims(labels))

    def grouped(self, *groups: list[str]) -> Tensor:
        """With one axis for each group of labels."""
        x = self.arranged([label for group in groups for label in group])
        return x.reshape(sizes.product(self.dims(group)) for group in groups)

    def summed(self, kept: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(self.x.sum(axes), [label for label in self.labels if label in kept])


@rule("Einsum", since=12, widen=True)
def einsum(*operands: Tensor, equation: str) -> Tensor:
    try:
        inputs, output = parse_equation(equation, [x.rank for x in operands])
    except ValueError as error:
        raise Unsupported(str(error)) from None
    terms = _broadcast([_diagonal(x, labels) for x, labels in zip(operands, inputs, strict=True)])
    result = terms.pop(0)
    while terms:
        # One that shares a label goes first, to put off an outer product.
        shares = [not set(term.labels).isdisjoint(result.labels) for term in terms]
        other = terms.pop(shares.index(any(shares)))
        result = _contract(result, other, {*output, *(a for term in terms for a in term.labels)})
    return result.summed(output).arranged(output)


def _diagonal(x: Tensor, labels: list[str]) -> _Term:
    """With each label only once."""
    firsts = {axis: labels.index(a) for axis, a in enumerate(labels) if labels.index(a) != axis}
    for axis, first in firsts.items():
        x.builder.require(sizes.equal(x.shape[axis], x.shape[first]), "a diagonal is not square")
    if firsts:
        x = x.gather({axis: x.positions(first) for axis, first in firsts.items()}).squeeze(firsts)
    return _Term(x, list(dict.fromkeys(labels)))


def _broadcast(terms: Sequence[_Term]) -> list[_Term]:
    """With one size for each label. An axis that is known to be 1 is dropped, not repeated."""
    builder, result = terms[0].x.builder, []
    for term in terms:
        labels = [a for a, dim in zip(term.labels, term.x.shape, strict=True) if dim != 1]
        shape = broadcast_dims(builder, [tuple(other.dims(labels)) for other in terms])
        result.append(_Term(term.x.reshape(term.dims(labels)).broadcast(shape), labels))
    return result


def _contract(a: _Term, b: _Term, kept: set[str]) -> _Term:
    """The product, summed over all labels but `kept`."""
    a, b = a.summed({*kept, *b.labels}), b.summed({*kept, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = batch + rows + columns
    if not inner:
        return _Term(a.arranged(labels) * b.arranged(labels), labels)
    batches = [batch] if batch else []
    product = a.grouped(*batches, rows, inner) @ b.grouped(*batches, inner, columns)
    return _Term(product.reshape(a.dims(batch + rows) + b.dims(columns)), labels)
