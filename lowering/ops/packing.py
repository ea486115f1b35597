"""Shifts, and small codes packed into words."""

from __future__ import annotations

import math

from onnx_ir import DataType

from lowering.common.dtypes import INT64, SIGNED, UINT8
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.registry import rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor


@rule("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise Unsupported(f"direction '{direction}' is neither LEFT nor RIGHT")
    most = x.dtype.bitwidth - 1
    fits = (amount & most).eq(amount)
    amount = fits.where(amount, most)
    if direction == "RIGHT" and x.dtype in SIGNED:
        return x >> amount
    return fits.where(x << amount if direction == "LEFT" else x >> amount, 0)


@rule("Pack")
def pack(
    x: Tensor,
    *,
    axis: int,
    output_type: int,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Tensor:
    _, weights, width = _grouping(bits, radix, group_size)
    dtype, x = DataType(output_type), x.moveaxis(axis, -1)
    *rows, count = x.shape
    groups = sizes.ceil_divide(count, len(weights))
    x = x.pad([0] * x.rank, [*[0] * len(rows), groups * len(weights) - count])
    digits = x.reshape([*rows, groups, len(weights)]).cast(INT64)
    numbers = (digits * x.builder.constant(weights, INT64)).sum(-1)
    words = sizes.ceil_divide(groups * width, dtype.bitwidth)
    return _regrouped(numbers, width, dtype.bitwidth, words).cast(dtype).moveaxis(-1, axis)


@rule("Unpack")
def unpack(
    x: Tensor,
    count: Tensor,
    *,
    axis: int,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Tensor:
    radix, weights, width = _grouping(bits, radix, group_size)
    x, length = x.moveaxis(axis, -1), count.item()
    x.builder.require(sizes.less(-1, length), "the count is negative")
    length = sizes.maximum(length, 0)
    groups = sizes.ceil_divide(length, len(weights))
    words = sizes.ceil_divide(groups * width, x.dtype.bitwidth)
    x.builder.require(sizes.equal(x.shape[-1], words), "the count does not suit the input")
    numbers = _regrouped(x.cast(INT64), x.dtype.bitwidth, width, groups)
    digits = (numbers.unsqueeze([-1]) / x.builder.constant(weights, INT64)).apply("rem", radix)
    codes = digits.cast(UINT8).reshape([*x.shape[:-1], groups * len(weights)])
    return codes.slice(-1, 0, length).moveaxis(-1, axis)


def _grouping(bits: int | None, radix: int | None, size: int | None) -> tuple[int, list[int], int]:
    """Returns the radix, the weight of each digit in a group, and the bits that a group takes."""
    if bits is not None and radix is None and size is None and 1 <= bits <= 8:
        return 2**bits, [1], bits
    if bits is not None or radix is None or size is None:
        raise Unsupported("it needs either bits from 1 to 8, or radix and group_size")
    if not (2 <= radix <= 256 and 0 < size < 63 and radix**size < 2**63):
        raise Unsupported("radix or group_size is out of range")
    return radix, [radix**digit for digit in range(size)], (radix**size - 1).bit_length()


def _regrouped(x: Tensor, width: int, new_width: int, count: Dim) -> Tensor:
    """Read the last axis as a stream of `width`-bit numbers, and cut `count` new ones from it."""
    if 0 in (count, *x.shape):
        return x.lift(0).broadcast([*x.shape[:-1], count])
    most_pieces = math.ceil((width - math.gcd(width, new_width) + new_width) / width)
    start = x.builder.arange(count).unsqueeze([1]) * new_width
    source = start / width + x.builder.arange(most_pieces)
    offset = source * width - start
    pieces = x.take(-1, source.minimum(x.shape[-1] - 1))
    placed = pieces >> (-offset).maximum(0) << offset.maximum(0).minimum(new_width - 1)
    overlaps = (source < x.shape[-1]) & (offset < new_width)
    return overlaps.where(placed, 0).sum(-1) & (1 << new_width) - 1
