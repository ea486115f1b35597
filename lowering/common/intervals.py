"""Interval arithmetic: exact for integers, and rounded outwards for floats. NaN is left aside."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, INT32, Array, finite_range

# A Python integer if the values are integers, and otherwise a float that may be infinite.
End: TypeAlias = Any

# How many units in the last place a runtime's float function may be off.
_SLACK = 8
# Any power beyond this is out of every integer type's range.
_MAX_EXPONENT = 65


@dataclass(frozen=True)
class Interval:
    """Both ends belong to it."""

    low: End
    high: End

    @classmethod
    def of_type(cls, dtype: DataType | None) -> Interval:
        return cls(*finite_range(dtype)) if dtype and (dtype == BOOL or dtype.is_integer()) else ANY

    @classmethod
    def around(cls, numbers: Iterable[float]) -> Interval:
        """A NaN among them, such as 0 times infinity, could stand for anything."""
        listed = list(numbers)
        return ANY if any(n != n for n in listed) else cls(min(listed), max(listed))

    @classmethod
    def of_array(cls, array: Array) -> Interval:
        wide = array if array.dtype.kind in "iuf" else array.astype(float)
        with np.errstate(invalid="ignore"):
            return cls.around([wide.min().item(), wide.max().item()] if array.size else [0])

    @property
    def magnitude(self) -> End:
        return max(-self.low, self.high)

    def __iter__(self) -> Iterator[End]:
        return iter((self.low, self.high))

    def __str__(self) -> str:
        return f"{self.low}:{self.high}"

    def __or__(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def __and__(self, other: Interval) -> Interval:
        """If they do not meet, no run gets here, and this one is as good as any."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Interval(low, high) if low <= high else self

    def __le__(self, other: Interval) -> bool:
        return bool(other.low <= self.low and self.high <= other.high)

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __abs__(self) -> Interval:
        return Interval(max(self.low, -self.high, 0), self.magnitude)

    def __add__(self, other: Interval) -> Interval:
        return self.corners(other, lambda a, b: a + b)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        return self.corners(other, lambda a, b: a * b)

    def corners(self, other: Interval, function: Callable[[End, End], End]) -> Interval:
        """For a function that is monotonic in each operand."""
        return Interval.around(function(a, b) for a in self for b in other)

    def map(self, function: Callable[[float], float]) -> Interval:
        """For a monotonic function that leaves infinities as they are."""
        return Interval.around(end if abs(end) == math.inf else function(end) for end in self)

    def as_type(self, dtype: DataType | None) -> Interval:
        """What is left of an exact result once it is rounded, truncated or wrapped."""
        if dtype is None or not dtype.is_floating_point():
            whole, limits = self.map(int), Interval.of_type(dtype)
            return whole if whole <= limits and dtype else limits
        info = ml_dtypes.finfo(dtype.numpy())
        slack, tiny, most = _SLACK * float(info.eps), float(info.smallest_normal), float(info.max)
        low, high = (float(min(max(end, -most), most)) for end in (self.low, self.high))
        low -= abs(low) * slack + (tiny if low else 0)
        high += abs(high) * slack + (tiny if high else 0)
        return Interval(-math.inf if low < -most else low, math.inf if high > most else high)


ANY = Interval(-math.inf, math.inf)
ZERO, ONE = Interval(0, 0), Interval(1, 1)
INT32_RANGE = Interval(*finite_range(INT32))


def quotient(a: Interval, b: Interval) -> Interval:
    """Of integers, truncated."""
    divisors = [int(n) for n in (b.low, b.high, -1, 1) if n and b.low <= n <= b.high] or [1]
    pairs = [(int(end), n) for end in (a.low, a.high) for n in divisors]
    return Interval.around(abs(x) // abs(n) * (1 if x * n >= 0 else -1) for x, n in pairs)


def power(base: Interval, exponent: Interval) -> Interval:
    """Of an integer base."""
    most = int(max(abs(base).high, 1)) ** math.ceil(min(max(exponent.high, 0), _MAX_EXPONENT))
    return Interval(0 if base.low >= 0 else -most, most)


def any_bits(a: Interval, b: Interval) -> Interval:
    """Holds every bitwise combination."""
    both = a | b
    limit = 1 << max(int(both.high), ~int(both.low), 0).bit_length()
    return Interval(-limit if both.low < 0 else 0, limit - 1)
