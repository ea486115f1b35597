"""Integers that are known only at run time: dimensions, and the arithmetic on them.

A `Size` is a polynomial in normal form, so that `batch * 4 * seq // batch` is `4 * seq` and two
dimensions can be proved equal. It is data only; a builder emits it when an op needs it.
"""

from __future__ import annotations

import functools
import hashlib
import math
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import ClassVar, TypeAlias

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

# Layer after layer repeats the same few sums and products.
_remembered = functools.lru_cache(maxsize=4096)


@dataclass(frozen=True, order=True)
class Atom:
    """A symbol, or an operation that polynomials cannot express. `key` stands for all the rest."""

    key: str
    op: str = field(compare=False)
    operands: tuple[Dim, ...] = field(compare=False)
    low: int = field(compare=False)
    high: int = field(compare=False)


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Size:
    """A sum of products of atoms. Each exists once, so `==` means provably equal."""

    __slots__ = ("__weakref__", "terms")
    terms: Terms
    _existing: ClassVar[MutableMapping[Terms, Size]] = weakref.WeakValueDictionary()

    def __new__(cls, terms: Terms) -> Size:
        size = super().__new__(cls)
        size.terms = terms
        return cls._existing.setdefault(terms, size)

    def __repr__(self) -> str:
        return "+".join("*".join([str(c), *(a.key for a in atoms)]) for atoms, c in self.terms)

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _add(self, other)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def symbol(number: int, low: int = 0, high: int = INT64_MAX) -> Size:
    """An unknown within these bounds."""
    return of_atom(Atom(f"s{number}:{low}:{high}", "symbol", (), low, high))


def symbols(dim: Dim) -> Iterator[Size]:
    """The unknowns that `dim` is made of."""
    pending, seen = [dim], set[Atom]()
    while pending:
        for atom in {atom for atoms, _ in _terms(pending.pop()) for atom in atoms} - seen:
            seen.add(atom)
            pending += atom.operands
            if atom.op == "symbol":
                yield of_atom(atom)


@_remembered
def bounds(dim: Dim) -> tuple[int, int]:
    """No value of `dim` is below the first or above the second."""
    low = high = 0
    for atoms, coefficient in _terms(dim):
        ends = [coefficient]
        for atom in atoms:
            ends = [
                end * bound for end in (min(ends), max(ends)) for bound in (atom.low, atom.high)
            ]
        if atoms:  # A product fits int64; one that is subtracted fits before it is negated.
            shift = int(coefficient < 0)
            ends = [min(max(end, INT64_MIN + shift), INT64_MAX + shift) for end in ends]
        low, high = low + min(ends), high + max(ends)
    return low, high


def total(dims: Iterable[Dim]) -> Dim:
    return _sum(term for dim in dims for term in _terms(dim))


def product(dims: Iterable[Dim]) -> Dim:
    return _product(tuple(dims))


def less(a: Dim, b: Dim) -> Dim:
    """1 if `a < b`, else 0."""
    low, high = bounds(b - a)
    return 1 if low > 0 else 0 if high <= 0 else _atom("less", (a, b), 0, 1)


@_remembered
def equal(a: Dim, b: Dim) -> Dim:
    """1 if `a == b`, else 0."""
    low, high = bounds(a - b)
    if low > 0 or high < 0:
        return 0
    return 1 if low == high else _atom("equal", _ordered((a, b)), 0, 1)


def either(*conditions: Dim) -> Dim:
    """1 if any condition is 1, else 0."""
    result: Dim = 0
    for condition in conditions:
        result = maximum(result, condition)
    return result


def select(condition: Dim, then: Dim, otherwise: Dim) -> Dim:
    if isinstance(condition, int) or then == otherwise:
        return then if condition else otherwise
    ends = (*bounds(then), *bounds(otherwise))
    return _atom("select", (condition, then, otherwise), min(ends), max(ends))


def minimum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(b - a)
    if low >= 0 or high <= 0:
        return a if low >= 0 else b
    return _atom("min", _ordered((a, b)), *map(min, bounds(a), bounds(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(b - a)
    if low >= 0 or high <= 0:
        return b if low >= 0 else a
    return _atom("max", _ordered((a, b)), *map(max, bounds(a), bounds(b)))


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b if isinstance(b, int) and b > 0 else -(-a // b)


def broadcast(dims: Iterable[Dim]) -> Dim:
    """The one that is not 1, given that they broadcast. Which that is may show only at run time."""
    candidates: dict[Dim, None] = {}
    for dim in dims:
        atom = as_atom(dim)
        candidates |= dict.fromkeys(atom.operands if atom and atom.op == "broadcast" else (dim,))
    candidates.pop(1, None)
    static = [dim for dim in candidates if isinstance(dim, int)]
    if static or len(candidates) <= 1:
        return next(iter(static or candidates), 1)
    lows, highs = zip(*map(bounds, candidates), strict=True)
    return _atom("broadcast", _ordered(candidates), max(min(lows), 0), max(highs))


def plainest(dims: Iterable[Dim]) -> Dim:
    """Of sizes that are required to be equal, the one that most others can be proved equal to.

    That is a number, or else the size that is made of the earliest symbols.
    """

    def newest_first(dim: Dim) -> list[int]:
        keys = (atom.key for atom in map(as_atom, symbols(dim)) if atom)
        return sorted((int(key[1 : key.index(":")]) for key in keys), reverse=True)

    first, *others = distinct = dict.fromkeys(dims)
    return min(distinct, key=newest_first) if others else first


def as_atom(dim: Dim) -> Atom | None:
    """The atom that is all of `dim`, if one is."""
    match _terms(dim):
        case (((atom,), 1),):
            return atom
    return None


@_remembered
def _product(dims: Shape) -> Dim:
    return math.prod(dims)


@_remembered
def _add(a: Size, b: Dim) -> Dim:
    return _sum([*a.terms, *_terms(b)])


@_remembered
def _multiply(a: Size, b: Dim) -> Dim:
    return _sum((tuple(sorted(p + q)), c * d) for p, c in a.terms for q, d in _terms(b))


@_remembered
def _floor_divide(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise ZeroDivisionError("division by zero")
    quotient: list[tuple[Monomial, int]] = []
    rest = list(_terms(a))
    if len(divisor := _terms(b)) == 1:
        [(factors, scale)] = divisor
        for term in _terms(a):
            atoms, coefficient = term
            if coefficient % scale == 0 and not Counter(factors) - Counter(atoms):
                left = Counter(atoms) - Counter(factors)
                quotient.append((tuple(sorted(left.elements())), coefficient // scale))
                rest.remove(term)
    remainder = _sum(rest)
    if remainder in (0, b):
        return _sum(quotient) + int(remainder == b)
    low, high = bounds(remainder)
    if isinstance(b, int):
        low, high = sorted((low // b, high // b))
    elif (least := bounds(b)[0]) > 0 or (low >= 0 and least == 0):
        low, high = min(low, 0) // max(least, 1), max(high, 0) // max(least, 1)
    else:
        low, high = min(low, -high), max(high, -low)
    return _sum(quotient) + (low if low == high else _atom("floordiv", (remainder, b), low, high))


def _atom(op: str, operands: tuple[Dim, ...], low: int, high: int) -> Size:
    # A digest, since spelled-out keys double in length with each level of min and max.
    key = hashlib.blake2b(f"{op}{operands}".encode(), digest_size=12).hexdigest()
    return of_atom(Atom(key, op, operands, max(low, INT64_MIN), min(high, INT64_MAX)))


def of_atom(atom: Atom) -> Size:
    return Size((((atom,), 1),))


def _ordered(dims: Iterable[Dim]) -> tuple[Dim, ...]:
    return tuple(sorted(dims, key=repr, reverse=True))


def _terms(dim: Dim) -> Terms:
    if isinstance(dim, Size):
        return dim.terms
    return (((), int(dim)),) if dim else ()


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    merged: dict[Monomial, int] = {}
    for atoms, coefficient in terms:
        merged[atoms] = merged.get(atoms, 0) + coefficient
    kept = sorted(((atoms, c) for atoms, c in merged.items() if c), reverse=True)
    return Size(tuple(kept)) if kept and kept[0][0] else merged.get((), 0)
