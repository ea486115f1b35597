"""Computing the sizes that follow from the inputs' shapes.

It uses only sums, products, quotients, minima and maxima, which IREE computes on the host. A
`compare`, a `select` or a `remainder` would be a kernel, whose result the host has to wait for.
"""

from __future__ import annotations

import functools
import operator

from lowering.common.dtypes import INT64
from lowering.core import sizes
from lowering.core.builder import Builder
from lowering.core.scopes import Scoped, ScopeStack
from lowering.core.sizes import Atom, Dim, Size
from lowering.core.tensor import Tensor


class SizeArithmetic:
    def __init__(self, scopes: ScopeStack) -> None:
        self._tensors = Scoped[Dim, Tensor](scopes)

    def define(self, symbol: Size, x: Tensor) -> None:
        self._tensors[symbol] = x.cast(INT64)

    def tensor(self, builder: Builder, dim: Dim) -> Tensor:
        """Returns the size as an int64 of rank 0."""
        if isinstance(dim, int):
            return builder.constant(dim, INT64)
        atom = sizes.as_atom(dim)
        return self._tensors.once(
            dim, lambda: self._atom(builder, atom) if atom else self._polynomial(builder, dim)
        )

    def _polynomial(self, builder: Builder, size: Size) -> Tensor:
        terms = []
        for atoms, coefficient in size.terms:
            factors = [self.tensor(builder, sizes.of_atom(atom)) for atom in atoms]
            terms.append(functools.reduce(operator.mul, factors, self.tensor(builder, coefficient)))
        return functools.reduce(operator.add, terms)

    def _atom(self, builder: Builder, atom: Atom) -> Tensor:
        of, (a, b, *_) = functools.partial(self.tensor, builder), atom.operands
        match atom.op:
            case "less" if min(sizes.bounds(a)[1], sizes.bounds(b)[1]) < sizes.INT64_MAX:
                least = of(a).minimum(of(b))
                return (least + 1).minimum(of(b)) - least
            case "less":
                greatest = of(a).maximum(of(b))
                return greatest - (greatest - 1).maximum(of(a))
            case "equal":
                return of(1 - sizes.less(a, b) - sizes.less(b, a))
            case "select":
                is_false = of(sizes.equal(a, 0))
                return (1 - is_false) * of(b) + is_false * of(atom.operands[2])
            case "broadcast":  # The greatest, unless one is 0.
                all_of = [*map(of, atom.operands)]
                is_filled = functools.reduce(Tensor.minimum, all_of).minimum(1)
                return functools.reduce(Tensor.maximum, all_of) * is_filled
            case "floordiv":  # A zero divisor would trap before the assertion that explains it.
                quotient = of(a) / of(b + sizes.equal(b, 0))
                if min(sizes.bounds(a)[0], sizes.bounds(b)[0]) >= 0:
                    return quotient
                excess = (quotient * of(b) - of(a)) * of(b).minimum(1).maximum(-1)
                return quotient - excess.minimum(1).maximum(0)
        assert atom.op in ("min", "max"), atom.op
        return of(a).apply(atom.op, of(b))
