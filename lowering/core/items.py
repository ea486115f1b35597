"""Run-time scalars, such as a loop's iteration, for a dialect that has only tensors."""

from __future__ import annotations

import itertools

from lowering.common.dtypes import BOOL, INT64
from lowering.core import sizes
from lowering.core.builder import Builder
from lowering.core.scopes import Scoped, ScopeStack
from lowering.core.sizes import Atom, Dim, Size
from lowering.core.tensor import Tensor, stack


class Items:
    """The tensor of rank 0 behind each symbol."""

    def __init__(self, scopes: ScopeStack) -> None:
        self._numbers = itertools.count()
        self._given = Scoped[Dim, Tensor](scopes)
        self._integers = Scoped[Size, Tensor](scopes)

    def symbol(self, x: Tensor, low: int, high: int) -> Size:
        """Returns a `Size` that stands for the element of `x`, which lies within these bounds."""
        size = sizes.symbol(next(self._numbers), low, high)
        self._given[size], self._integers[size] = x, x.cast(INT64)
        return size

    def mask(self, builder: Builder, condition: Dim) -> Tensor:
        """Returns whether the size is not 0, as a tensor."""
        given = self._given.get(condition)
        return (builder.constant(condition, INT64) if given is None else given).cast(BOOL)

    def evaluated(self, x: Tensor) -> Tensor:
        """Returns `x`, whose known elements are `Size`s, computed from the symbols' tensors."""

        def polynomial(dim: Dim) -> Tensor:
            if isinstance(dim, int):
                return x.builder.constant(dim, INT64)
            total = polynomial(0)
            for atoms, coefficient in dim.terms:
                term = polynomial(coefficient)
                for atom in atoms:
                    term = term * one(atom)
                total = total + term
            return total.within(*sizes.bounds(dim))

        def one(atom: Atom) -> Tensor:
            if atom.op == "symbol":
                return self._integers[sizes.of_atom(atom)]
            if atom.op == "broadcast":
                size, *others = atom.operands
                return polynomial(sizes.select(sizes.equal(size, 1), sizes.broadcast(others), size))
            first, second, *rest = map(polynomial, atom.operands)
            match atom.op:
                case "less" | "equal":
                    return (first < second if atom.op == "less" else first.eq(second)).cast(INT64)
                case "select":
                    return first.ne(0).where(second, *rest)
                case "floordiv":
                    is_below = first.apply("rem", second).ne(0) & ((first < 0) ^ (second < 0))
                    return first / second - is_below.cast(INT64)
            assert atom.op in ("min", "max"), atom.op
            return first.apply(atom.op, second)

        assert x.known is not None
        return stack([*map(polynomial, x.known.flat)], 0).reshape(x.shape).cast(x.dtype)
