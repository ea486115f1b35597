"""Run-time scalars, such as a loop's iteration, as tensors of rank 0."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lowering.common.dtypes import INT64
from lowering.core import sizes
from lowering.core.sizes import Atom, Dim
from lowering.core.tensor import Tensor, stack


def evaluated(x: Tensor, symbols: Mapping[object, Any]) -> Tensor:
    """A tensor whose known elements are `Size`s, computed from the tensor behind each symbol."""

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
            symbol: Tensor = symbols[sizes.of_atom(atom)]
            return symbol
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
