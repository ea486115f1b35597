"""TOSA's ops for quantized integers. A code is an int8, whatever type the model stores it in."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import INT8, INT32, UINT8, Array
from lowering.common.intervals import INT32_RANGE
from lowering.core.orders import inverse
from lowering.core.tensor import Tensor
from lowering.tosa import views
from lowering.tosa.emitter import MAX_RANK
from lowering.tosa.native import native, recall, remember
from lowering.tosa.views import array_of, relabelled

# In the order of a TABLE's entries.
CODES = np.arange(-128, 128)
_MULTIPLIER_BITS, _MAX_SHIFT = 31, 62


def offset_of(dtype: DataType) -> int:
    """How much greater a stored number is than its code."""
    return 128 if dtype == UINT8 else 0


def to_codes(x: Tensor) -> Tensor:
    """Of int8 or uint8."""
    return x if x.dtype == INT8 else _flipped(x, INT8)


def from_codes(codes: Tensor, dtype: DataType) -> Tensor:
    return codes if dtype == INT8 else _flipped(codes, UINT8)


def _flipped(x: Tensor, dtype: DataType) -> Tensor:
    """With the top bit inverted. Small NPUs have a TABLE, and no XOR."""
    if (found := recall(x, "flipped")) is not None:
        return relabelled(found[0], dtype)
    y = relabelled(look_up(relabelled(x, INT8), CODES.astype(np.int8) ^ np.int8(-128)), dtype)
    return remember(y, "flipped", x)


def look_up(codes: Tensor, table: Array) -> Tensor:
    """`table` has a new code for each of `CODES`."""
    if (array := array_of(codes)) is not None:
        return views.constant(codes, np.asarray(table[array.astype(np.int16) + 128], np.int8))
    low, high = int(table[0]), int(table[-1])
    if low <= high and np.array_equal(table, CODES.clip(low, high)):
        return clamp(codes, low, high)
    return native("table", codes, parameters=[views.emitter_of(codes).literal(table, INT8)])


def clamp(codes: Tensor, low: int, high: int) -> Tensor:
    if (low, high) == (-128, 127):
        return codes
    return native("clamp", codes, min_val=f"{low} : i8", max_val=f"{high} : i8")


def can_rescale(factor: Array) -> bool:
    """RESCALE takes one factor, or one for each place along one axis."""
    return sum(size > 1 for size in factor.shape) <= 1 and 0 < factor.min() <= factor.max() < 2**28


def greatest_operand(factor: Array) -> int:
    """RESCALE is undefined for a greater one."""
    return min((1 << int(_fixed_point(factor)[1].min()) - 1) - 1, INT32_RANGE.high)


def rescale(
    x: Tensor, factor: Array | float, dtype: DataType = INT32, *, less: int = 0, plus: int = 0
) -> Tensor:
    """`(x - less) * factor + plus`, rounded and saturated. Only an int8 has such an offset."""
    factor, emitter = np.asarray(factor), views.emitter_of(x)
    if (array := array_of(x)) is not None:
        limits = np.iinfo(dtype.numpy())
        exact = np.rint((array.astype(float) - less) * factor) + plus
        return views.constant(x, np.asarray(exact.clip(limits.min, limits.max), dtype.numpy()))
    multipliers, shifts = _fixed_point(factor)
    parameters = [emitter.literal(multipliers, INT32), emitter.literal(shifts, INT8)]
    parameters += [emitter.zero_point(x.dtype, less), emitter.zero_point(dtype, plus)]
    attributes = {
        "scale32": "true",
        "rounding_mode": "#tosa.rounding_mode<SINGLE_ROUND>",
        "per_channel": str(factor.size > 1).lower(),
        "input_unsigned": "false",
        "output_unsigned": "false",
    }
    if factor.size == 1:
        return native("rescale", x, dtype=dtype, bounds=None, parameters=parameters, **attributes)
    channels = factor.shape.index(factor.size)
    order = [*(axis for axis in views.stored_order(x) if axis != channels), channels]
    stored = x.transpose(order)
    shape = views.static(stored.shape)
    fitted = (math.prod(shape[:-1]), shape[-1]) if x.rank > MAX_RANK else shape
    operand = views.value(stored, fitted)
    source = emitter.tosa("rescale", dtype, fitted, operand, *parameters, **attributes)
    return views.result(x, source, dtype, shape).transpose(inverse(order))


def _fixed_point(factor: Array) -> tuple[Array, Array]:
    """Multipliers, and by how much to shift each product to the right."""
    shifts = np.minimum(_MULTIPLIER_BITS - np.frexp(factor.ravel())[1], _MAX_SHIFT)
    return np.minimum(np.rint(np.ldexp(factor.ravel(), shifts)), INT32_RANGE.high), shifts
