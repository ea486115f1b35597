"""Arithmetic on sizes that are known only at run time. Equal terms are equal in every run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

_GREATEST = 2**63 - 1
# A product of more is not taken apart, since each squaring would double the work.
_MOST_FACTORS = 16


@dataclass(frozen=True, eq=False)
class Symbol:
    """An integer. `Terms` makes one object for each `kind` and `parts`."""

    kind: str
    parts: tuple[Any, ...]
    least: float
    number: int


Term: TypeAlias = int | Symbol


def least(term: Term) -> float:
    return term if isinstance(term, int) else term.least


def parts_of(term: Term, kind: str) -> tuple[Any, ...]:
    """Returns none if the term is of another kind."""
    return term.parts if isinstance(term, Symbol) and term.kind == kind else ()


def factors(terms: Iterable[Term]) -> tuple[int, Counter[Symbol]]:
    """Returns the product of the terms, as its static factor and the others."""
    static, symbols = 1, Counter[Symbol]()
    for factor in (each for term in terms for each in parts_of(term, "product") or [term]):
        if isinstance(factor, int):
            static *= factor
        else:
            symbols[factor] += 1
    return static, symbols


class Terms:
    """Makes terms, in a form in which the usual ways to compute one size agree."""

    def __init__(self) -> None:
        self.symbols: dict[Hashable, Symbol] = {}

    def symbol(self, kind: str, *parts: Hashable, least: float = 0) -> Symbol:
        if (key := (kind, parts)) not in self.symbols:
            self.symbols[key] = Symbol(kind, parts, least, len(self.symbols))
        return self.symbols[key]

    def broadcast(self, a: Term, b: Term) -> Term:
        if a == b or b == 1:
            return a
        if a == 1 or isinstance(b, int):
            return b
        if isinstance(a, int):
            return a
        parts = {each for term in (a, b) for each in parts_of(term, "broadcast") or [term]}
        return self.symbol("broadcast", *_in_order(parts), least=min(a.least, b.least))

    def add(self, a: Term, b: Term) -> Term:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        if 0 in (a, b):
            return a or b
        return self.symbol("sum", *_in_order([a, b]), least=least(a) + least(b))

    def subtract(self, a: Term, b: Term) -> Term:
        if isinstance(b, int):
            return self.add(a, -b)
        if b in (addends := parts_of(a, "sum")):
            rest: Term = addends[1 - addends.index(b)]
            return rest
        return self.symbol("difference", a, b, least=-math.inf)

    def product(self, *terms: Term) -> Term:
        static, symbols = factors(terms)
        if symbols.total() > _MOST_FACTORS or abs(static) > _GREATEST:
            return self.symbol("power", *terms, least=-math.inf)
        parts = _in_order([*symbols.elements(), *[static] * (static != 1)])
        if not static or len(parts) <= 1:
            return static and (parts[0] if parts else 1)
        bounds = [*map(least, parts)]
        bound = math.prod(bounds) if min(bounds) >= 0 else -math.inf
        return self.symbol("product", *parts, least=bound if bound <= _GREATEST else -math.inf)

    def exact_quotient(self, a: Term, b: Term) -> Term | None:
        (static, symbols), (divisor, cancelled) = factors([a]), factors([b])
        if not divisor or static % divisor or not cancelled <= symbols:
            return None
        return self.product(static // divisor, *(symbols - cancelled).elements())

    def divide(self, a: Term, b: Term) -> Term:
        if isinstance(b, int) and (exact := self.exact_quotient(a, b)) is not None:
            return exact
        return self.symbol("quotient", a, b, least=0 if min(least(a), least(b)) >= 0 else -math.inf)

    def equal(self, a: Term, b: Term) -> Term:
        if a == b:
            return 1
        if isinstance(b, int) and (isinstance(a, int) or a.least > b):
            return 0
        return self.symbol("equal", a, b)

    def less(self, a: Term, b: Term) -> Term:
        return self.symbol("less", a, b)

    def choose(self, condition: Term, then: Term, otherwise: Term) -> Term:
        if isinstance(condition, int):
            return then if condition else otherwise
        bound = min(least(then), least(otherwise))
        return self.symbol("choice", condition, then, otherwise, least=bound)

    def choose_in_guard(self, condition: Term, then: Term, otherwise: Term) -> Term:
        """It knows how a guard computes a broadcast size, and one that is not 0.

        A model's own choice of that form may be of sizes that do not broadcast, or are negative.
        """
        if parts_of(condition, "equal") == (otherwise, 1) and isinstance(then, Symbol):
            return self.broadcast(otherwise, then)
        if parts_of(condition, "less") == (otherwise, 1) and then == 1:
            return self.symbol("raised", otherwise, least=1)
        return self.choose(condition, then, otherwise)

    def prefix(self, size: Term, end: Term) -> Term:
        """Returns how many elements a Slice from 0 to `end` takes."""
        if size == end or parts_of(size, "raised") == (end,):
            return end
        return self.symbol("prefix", size, end, least=max(min(least(size), least(end)), 0))


def _in_order(terms: Iterable[Term]) -> list[Term]:
    return sorted(terms, key=lambda term: -1 if isinstance(term, int) else term.number)
