"""Indices through a reshape. One that is split and then joined again is the very same index."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lowering.core import sizes
from lowering.core.sizes import Dim, Shape
from lowering.linalg.body import Body, Scalar
from lowering.linalg.reshape import common_groups


class _Digit(NamedTuple):
    """Stands for `number // weight % extent`."""

    number: Scalar
    weight: Dim
    extent: Dim


class Indices:
    """Remembers, for one body, which indices are digits of which."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._values: dict[_Digit, Scalar] = {}
        self._digits: dict[Scalar, list[_Digit]] = defaultdict(list)

    def regrouped(self, at: Sequence[Scalar], shape: Shape, other: Shape) -> list[Scalar]:
        """Returns the indices that the element `at` has in another shape with as many elements."""
        found = [self._body.index(0)] * len(other)
        for merged, split in zip(*common_groups(shape, other), strict=True):
            given = [(at[axis], shape[axis]) for axis in merged if shape[axis] != 1]
            wanted = [axis for axis in split if other[axis] != 1]
            if given and wanted:
                parts = self._split(self._joined(given), [other[axis] for axis in wanted])
                for axis, index in zip(wanted, parts, strict=True):
                    found[axis] = index
        return found

    def _joined(self, given: Sequence[tuple[Scalar, Dim]]) -> Scalar:
        if len(given) == 1:
            return given[0][0]
        indices, extents = zip(*given, strict=True)
        wholes = [
            _Digit(last.number, last.weight, sizes.product(extents))
            for last in self._digits[indices[-1]]
            if all(map(_is_among, _parts(last, extents), (self._digits[i] for i in indices)))
        ]
        number = self._known(wholes) or functools.reduce(self._appended, given[1:], indices[0])
        self._remember(number, wholes)
        for index, digit in zip(indices, _parts(_Digit(number, 1, 0), extents), strict=True):
            self._remember(index, [digit])
        return number

    def _split(self, number: Scalar, extents: Sequence[Dim]) -> list[Scalar]:
        if len(extents) == 1:
            return [number]
        own, body, indices = _Digit(number, 1, sizes.product(extents)), self._body, []
        wholes = [own, *(digit for digit in self._digits[number] if digit.extent == own.extent)]
        for place, digits in enumerate(zip(*(_parts(w, extents) for w in wholes), strict=True)):
            if (index := self._known(digits)) is None:
                index, (_, weight, extent) = number, digits[0]
                if weight != 1:
                    index = body.op("arith.divui", "index", index, body.index(weight))
                if place:
                    index = body.op("arith.remui", "index", index, body.index(extent))
            self._remember(index, digits)
            indices.append(index)
        self._remember(number, [own])
        return indices

    def _appended(self, number: Scalar, digit: tuple[Scalar, Dim]) -> Scalar:
        body, (index, extent) = self._body, digit
        shifted = body.op("arith.muli", "index", number, body.index(extent))
        return body.op("arith.addi", "index", shifted, index)

    def _known(self, digits: Sequence[_Digit]) -> Scalar | None:
        return next((self._values[digit] for digit in digits if digit in self._values), None)

    def _remember(self, index: Scalar, digits: Sequence[_Digit]) -> None:
        for digit in digits:
            self._values.setdefault(digit, index)
            if digit not in self._digits[index]:
                self._digits[index].append(digit)


def _parts(lowest: _Digit, extents: Sequence[Dim]) -> list[_Digit]:
    """Returns digits with these extents, of which the last has the weight of `lowest`."""
    return [
        _Digit(lowest.number, lowest.weight * sizes.product(extents[place + 1 :]), extent)
        for place, extent in enumerate(extents)
    ]


def _is_among(digit: _Digit, digits: Sequence[_Digit]) -> bool:
    return digit in digits
