"""The least and the greatest result of each integer primitive, before it wraps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnx_ir import DataType

from lowering.dtypes import INT32, finite_range


class Bounds(NamedTuple):
    low: int
    high: int

    @classmethod
    def of_type(cls, dtype: DataType) -> Bounds:
        return cls(*map(int, finite_range(dtype)))

    @classmethod
    def around(cls, numbers: Iterable[int]) -> Bounds:
        listed = list(numbers)
        return cls(min(listed), max(listed))

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def may_be_saturated(self) -> bool:
        return self.low == SATURATED.low or self.high == SATURATED.high

    def within(self, other: Bounds) -> bool:
        return other.low <= self.low and self.high <= other.high

    def cut(self, other: Bounds) -> Bounds:
        """What is in both. If nothing is, no run gets here, and `other` is as good as any."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Bounds(low, high) if low <= high else other


WORD = Bounds.of_type(INT32)
# A float cast to a 64-bit integer. It saturates, so unlike a sum it has no right low half.
SATURATED = Bounds(-(2**64), 2**64)


def after(name: str, width: int, *operands: Bounds) -> Bounds:
    """For operands of `width` bits."""
    if name in ("shl", "shr"):
        operands = operands[0], operands[1].cut(Bounds(0, width - 1))
    return _RULES[name](*operands)


def outcome(name: str, a: Bounds, b: Bounds) -> bool | None:
    """The result of a comparison, if the bounds decide it."""
    if name in ("eq", "ne"):
        is_apart = a.high < b.low or b.high < a.low
        return (name == "ne") == is_apart if is_apart or len({*a, *b}) == 1 else None
    margin = int(name == "lt")
    return True if a.high + margin <= b.low else False if a.low + margin > b.high else None


def _at_corners(function: Callable[[int, int], int]) -> Callable[[Bounds, Bounds], Bounds]:
    return lambda a, b: Bounds.around(function(x, y) for x in a for y in b)


def _quotient(a: Bounds, b: Bounds) -> Bounds:
    divisors = [y for y in (*b, -1, 1) if y and b.low <= y <= b.high] or [1]
    return Bounds.around(
        abs(x) // abs(y) * int(math.copysign(1, x * y)) for x in a for y in divisors
    )


def _remainder(a: Bounds, b: Bounds) -> Bounds:
    most = max(b.magnitude - 1, 0)
    return Bounds(max(min(a.low, 0), -most), min(max(a.high, 0), most))


def _any_bits(a: Bounds, b: Bounds) -> Bounds:
    limit = 1 << max((~end if end < 0 else end).bit_length() for end in (*a, *b))
    return Bounds(-limit if min(a.low, b.low) < 0 else 0, limit - 1)


def _common_bits(a: Bounds, b: Bounds) -> Bounds:
    masks = [each.high for each in (a, b) if each.low >= 0]
    return Bounds(0, min(masks)) if masks else _any_bits(a, b)


_RULES: dict[str, Callable[..., Bounds]] = {
    "abs": lambda a: Bounds(max(a.low, -a.high, 0), a.magnitude),
    "add": _at_corners(int.__add__),
    "and": _common_bits,
    "div": _quotient,
    "max": _at_corners(max),
    "min": _at_corners(min),
    "mul": _at_corners(int.__mul__),
    "neg": lambda a: Bounds(-a.high, -a.low),
    "not": lambda a: Bounds(~a.high, ~a.low),
    "or": _any_bits,
    "rem": _remainder,
    "shl": _at_corners(int.__lshift__),
    "shr": _at_corners(int.__rshift__),
    "sub": _at_corners(int.__sub__),
    "xor": _any_bits,
}
