"""What the formulas for elementary functions are made of."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lowering.common.dtypes import INT32, INT64, Array
from lowering.core.tensor import Tensor


def significand_bits(x: Tensor) -> int:
    return int(np.finfo(x.dtype.numpy()).nmant) + 1


def odd(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Extend a function of positive numbers by f(-x) = -f(x)."""

    def extended(x: Tensor) -> Tensor:
        y = function(x.abs())
        return x.eq(0).where(x, (x < 0).where(-y, y))

    return extended


def nearest(x: Tensor) -> Tensor:
    """Rounds to a whole number, where ties may go either way."""
    return (x + 0.5).floor()


def look_up(tables: Array, place: Tensor) -> list[Tensor]:
    """Returns each table's entry at a whole float: past an end, that end's; at NaN, the first."""
    last = tables.shape[1] - 1
    index = (place > 0).where(place.minimum(last), 0).cast(INT32).within(0, last).cast(INT64)
    return [place.builder.constant(table, place.dtype).take(0, index) for table in tables]


def exact_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the rounded product and what the rounding lost, by Dekker's method."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def exact_sum(large: Tensor, small: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the rounded sum and what the rounding lost."""
    total = large + small
    return total, small - (total - large)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns two floats of half as many bits each that add up to `x`."""
    scaled = x * (2 ** ((significand_bits(x) + 1) // 2) + 1)
    high = scaled - (scaled - x)
    return high, x - high
