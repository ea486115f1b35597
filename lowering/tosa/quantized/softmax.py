"""Softmax of codes: exponentials from tables, and a reciprocal by Newton's method."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import numpy as np

from lowering.common.dtypes import FLOAT, INT8
from lowering.core.tensor import Tensor
from lowering.tosa import views
from lowering.tosa.native import native, reduced
from lowering.tosa.quantized import int8
from lowering.tosa.quantized.forms import Scaled, note, scaled
from lowering.tosa.quantized.registry import Call, after
from lowering.tosa.views import array_of

# An exponential has this many bytes, each from a table of its own.
_BYTES = 3
# Their roundings add up, over a longer row, to more than half of the result's step.
_MAX_LENGTH = 2**16 - 1
# Fractions of 1 have this many bits.
_BITS = 30
_NEWTON_STEPS = 3


@after("Softmax")
def softmax(call: Call) -> None:
    x = call.operands[0]
    form = scaled(x) if x.dtype == FLOAT and array_of(x) is None else None
    if form is None or form.scale.size > 1 or form.cost > 1 or form.integers().dtype != INT8:
        return
    shape, axis = views.static(x.shape), x.axis(call.attributes["axis"])
    # Before opset 13, a row is all that follows the axis.
    rows = shape if call.rule.since >= 13 else (*shape[:axis], math.prod(shape[axis:]))
    if rows[axis] > _MAX_LENGTH:
        return
    # By so many bits a long row's exponentials are cut, for RESCALE to take their sum.
    cut = max(8 * _BYTES + rows[axis].bit_length() - (_BITS - 1), 0)

    def integers() -> Tensor:
        return _shares(form.integers().reshape(rows), axis, form.scale.item(), cut).reshape(shape)

    whole = 2 ** (_BITS - 1)
    error = 2 * whole / 2 ** (8 * _BYTES - cut)
    note(call.results, Scaled(integers, np.array(1 / whole, ndmin=x.rank), whole, error=error))


def _shares(codes: Tensor, axis: int, step: float, cut: int) -> Tensor:
    """Each element's share of its row, in units of 2**-29."""
    greatest = reduced("max", codes, [axis])
    below = native("sub", int8.rescale(codes, 1), int8.rescale(greatest, 1))
    places = int8.rescale(below, 1, INT8, plus=127)
    powers = np.rint(np.exp((int8.CODES - 127) * step) * (2 ** (8 * _BYTES) - 1)).astype(int)
    digits = [int8.look_up(places, (powers >> 8 * i & 255) - 128) for i in range(_BYTES)]
    weights = [2.0 ** (8 * i - cut) for i in range(_BYTES)]
    pairs = list(zip(digits, weights, strict=True))
    exponentials = _total(int8.rescale(digit, weight, less=-128) for digit, weight in pairs)
    # Each byte is summed before it is cut, so that no rounding is repeated along the row.
    total = _total(
        int8.rescale(reduced("sum", int8.rescale(digit, 1, less=-128), [axis]), weight)
        for digit, weight in pairs
    )
    shift = native("sub", native("clz", total), total.lift(32 - _BITS))
    fraction, part = (native("logical_left_shift", each, shift) for each in (total, exponentials))
    return _fixed_product(part, _reciprocal(fraction), _BITS)


def _reciprocal(fraction: Tensor) -> Tensor:
    """Of a number from 1/2 to 1 in units of 2**-30. The result is in units of 2**-29."""
    one = 2 ** (_BITS - 1)
    slope = _fixed_product(fraction, fraction.lift(one * 32 // 17), _BITS)
    guess = native("sub", fraction.lift(one * 48 // 17), slope)  # Within a seventeenth.
    for _ in range(_NEWTON_STEPS):
        correction = native("sub", fraction.lift(2 * one), _fixed_product(fraction, guess, _BITS))
        guess = _fixed_product(guess, correction, _BITS - 1)
    return guess


def _fixed_product(a: Tensor, b: Tensor, shift: int) -> Tensor:
    return native("mul", a, b, parameters=[views.emitter_of(a).zero_point(INT8, shift)])


def _total(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(lambda a, b: native("add", a, b), terms)
