"""Rounding ties to even, as ONNX does. RESCALE rounds them upwards, and layers add that bias up."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lowering.common.dtypes import INT8, Array
from lowering.core.tensor import Tensor
from lowering.tosa.native import native
from lowering.tosa.quantized import int8

# If one value in n is a tie, the bias is 1 / 2n of a step. Rarer ties are not worth six more ops.
_RAREST = 64
# Scales are floats, so their quotient is this near to the fraction that was meant.
_NEAR = 2.0**-22
# The bits kept below a step. With few, the errors of a sum's terms do not move a tie off its place.
_MOST_BITS, _FEWEST_BITS = 12, 8
_OPERAND_BITS = 28


def are_common(grains: Sequence[Array]) -> bool:
    """Whether sums of multiples of these, in steps, often fall halfway between two steps."""
    is_settled = np.zeros((), bool)
    for denominator in range(1, _RAREST + 1):
        fits = ~is_settled
        for grain in grains:
            parts = grain * denominator
            fits = fits & (abs(parts - np.rint(parts)) <= _NEAR * abs(parts))
        if denominator % 2 == 0 and fits.any():
            return True
        is_settled = is_settled | fits
    return False


def to_even(x: Tensor, factor: Array, magnitude: int, less: int, plus: int) -> Tensor | None:
    """As `int8.rescale` to int8, if int32 has the room. No `x - less` is past `magnitude`.

    With R for RESCALE's rounding, v rounds to R(v/2 - 1/4) + R(v/2 + 1/4). The first term steps up
    at 1.5, 3.5 and so on, and the second at 0.5, 2.5 and so on, so the second is made to step late.
    """
    bits = min(_OPERAND_BITS - math.frexp(max(magnitude, 1) * factor.max())[1], _MOST_BITS)
    if bits < _FEWEST_BITS or magnitude > int8.greatest_operand(factor * 2**bits):
        return None
    fine, half = int8.rescale(x, factor * 2**bits, less=less), 2 ** (bits - 1)
    terms = [
        int8.rescale(native("add", fine, fine.lift(offset)), 2.0 ** -(bits + 1))
        for offset in (-half, half - 1)
    ]
    return int8.rescale(native("add", *terms), 1, INT8, plus=plus)
