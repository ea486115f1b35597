"""The least and the greatest result of each integer primitive, before it wraps."""

from __future__ import annotations

import operator
from collections.abc import Callable

from lowering.common.intervals import Interval, any_bits, quotient

# A float cast to a 64-bit integer. It saturates, so unlike a sum it has no correct low half.
SATURATED = Interval(-(2**64), 2**64)


def may_be_saturated(known: Interval) -> bool:
    return bool(known.low == SATURATED.low or known.high == SATURATED.high)


def after(name: str, width: int, *operands: Interval) -> Interval:
    """For operands of `width` bits."""
    if name in ("shl", "shr"):
        operands = operands[0], Interval(0, width - 1) & operands[1]
    return _RULES[name](*operands)


def outcome(name: str, a: Interval, b: Interval) -> bool | None:
    """The result of a comparison, if the bounds decide it."""
    if name in ("eq", "ne"):
        is_apart = a.high < b.low or b.high < a.low
        return (name == "ne") == is_apart if is_apart or len({*a, *b}) == 1 else None
    margin = int(name == "lt")
    return True if a.high + margin <= b.low else False if a.low + margin > b.high else None


def _remainder(a: Interval, b: Interval) -> Interval:
    most = max(b.magnitude - 1, 0)
    return Interval(max(min(a.low, 0), -most), min(max(a.high, 0), most))


def _common_bits(a: Interval, b: Interval) -> Interval:
    masks = [each.high for each in (a, b) if each.low >= 0]
    return Interval(0, min(masks)) if masks else any_bits(a, b)


_RULES: dict[str, Callable[..., Interval]] = {
    "abs": abs,
    "add": operator.add,
    "and": _common_bits,
    "div": quotient,
    "max": lambda a, b: a.corners(b, max),
    "min": lambda a, b: a.corners(b, min),
    "mul": operator.mul,
    "neg": operator.neg,
    "not": lambda a: Interval(~a.high, ~a.low),
    "or": any_bits,
    "rem": _remainder,
    "shl": lambda a, b: a.corners(b, operator.lshift),
    "shr": lambda a, b: a.corners(b, operator.rshift),
    "sub": operator.sub,
    "xor": any_bits,
}
