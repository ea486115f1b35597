"""GGUF's block formats, but for those that need a large codebook."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOAT16
from lowering.common.formulas.operands import T

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# GGUF doubles the values of float4e2m1, halves their scale, and has no negative zero.
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


class Blocks(Protocol[T]):
    """The bytes of a tensor, a block in each row. Each method gives a row for each block."""

    def fields(self, start: int, count: int, bits: int, run: int = 1) -> T:
        """Reads fields as int32. A `run` of bytes gives the lowest of each, then the next."""

    def number(self, start: int, dtype: DataType = FLOAT16) -> T:
        """Reads one little-endian number, as a float."""

    def levels(self, table: Sequence[float], codes: T) -> T:
        """Looks floats up."""

    def joined(self, parts: Sequence[T]) -> T:
        """Puts them side by side."""

    def scaled(self, codes: T, scales: T, offsets: T | None = None) -> T:
        """Gives floats. Each scale and offset serves an equal share of its block."""


class Decoder(Protocol):
    def __call__(self, b: Blocks[T], /) -> T: ...


class Format(NamedTuple):
    """The elements and the bytes in a block, and what gives those from these."""

    elements: int
    size: int
    decode: Decoder


def _mapped(b: Blocks[T], start: int, count: int, function: Callable[[int], float]) -> T:
    """Reads `count` bytes, and gives a function of each."""
    return b.levels([*map(function, range(256))], b.fields(start, count, 8))


def _signed(b: Blocks[T], start: int, count: int) -> T:
    codes = b.fields(start, count, 8)
    return (codes < 128).where(codes, codes - 256)


def _five_bits(b: Blocks[T], start: int) -> T:
    return b.fields(start, 32, 1) * 16 + b.fields(start + 4, 32, 4, 16)


def _q2_k(b: Blocks[T]) -> T:
    scales = b.scaled(_mapped(b, 0, 16, lambda pair: pair & 15), b.number(80))
    minima = b.scaled(_mapped(b, 0, 16, lambda pair: pair >> 4), b.number(82))
    return b.scaled(b.fields(16, 256, 2, 32), scales, -minima)


def _q3_k(b: Blocks[T]) -> T:
    scales = b.fields(104, 16, 2, 4) * 16 + b.fields(96, 16, 4, 8) - 32
    codes = b.fields(0, 256, 1, 32) * 4 + b.fields(32, 256, 2, 32) - 4
    return b.scaled(codes, b.scaled(scales, b.number(108)))


def _with_six_bit_scales(b: Blocks[T], codes: T) -> T:
    """Of eight scales or minima, four are whole, and four fill the bits that those leave."""

    def factors(start: int, shift: int, unit: T) -> T:
        whole = _mapped(b, start, 4, lambda byte: byte & 63)
        high = _mapped(b, start, 4, lambda byte: byte >> 6 << 4)
        low = _mapped(b, 12, 4, lambda byte: byte >> shift & 15)
        return b.scaled(b.joined([whole, high + low]), unit)

    return b.scaled(codes, factors(4, 0, b.number(0)), -factors(8, 4, b.number(2)))


def _q5_k(b: Blocks[T]) -> T:
    return _with_six_bit_scales(b, b.fields(16, 256, 1, 32) * 16 + b.fields(48, 256, 4, 32))


def _q6_k(b: Blocks[T]) -> T:
    codes = b.fields(128, 256, 2, 32) * 16 + b.fields(0, 256, 4, 64) - 32
    return b.scaled(codes, b.scaled(_signed(b, 192, 16), b.number(208)))


def _iq4_nl(b: Blocks[T]) -> T:
    return b.scaled(b.levels(_NONLINEAR_LEVELS, b.fields(2, 32, 4, 16)), b.number(0))


def _iq4_xs(b: Blocks[T]) -> T:
    scales = b.scaled(b.fields(2, 8, 2) * 16 + b.fields(4, 8, 4) - 32, b.number(0))
    return b.scaled(b.levels(_NONLINEAR_LEVELS, b.fields(8, 256, 4, 16)), scales)


def _tq1_0(b: Blocks[T]) -> T:
    def digits(start: int, count: int, place: int) -> T:
        """A byte is a fraction of 256, and these are its digits in base 3, less 1."""
        return _mapped(b, start, count, lambda byte: (byte * 3**place % 256 * 3 >> 8) - 1)

    runs = (0, 32, 5), (32, 16, 5), (48, 4, 4)
    parts = [digits(start, count, i) for start, count, places in runs for i in range(places)]
    return b.scaled(b.joined(parts), b.number(52))


def _mxfp4(b: Blocks[T]) -> T:
    scales = _mapped(b, 0, 1, lambda exponent: 2.0 ** (exponent - 128))  # 255 is not NaN here.
    return b.scaled(b.levels(_DOUBLED_FLOAT4, b.fields(1, 32, 4, 16)), scales)


def _nvfp4(b: Blocks[T]) -> T:
    def half_scale(code: int) -> float:
        """Float8e4m3fn with the sign ignored and no NaN: 127 stands for 0, and 255 for 480."""
        exponent, mantissa = code >> 3 & 15, code & 7
        significand = 8 + mantissa if exponent else 2 * mantissa
        return 0 if code == 127 else significand * 2.0 ** (exponent - 11)

    codes = b.levels(_DOUBLED_FLOAT4, b.fields(4, 64, 4, 8))
    return b.scaled(codes, _mapped(b, 0, 4, half_scale))


FORMATS = {
    "gguf:q1_0": Format(128, 18, lambda b: b.scaled(b.fields(2, 128, 1) * 2 - 1, b.number(0))),
    "gguf:q2_0": Format(64, 18, lambda b: b.scaled(b.fields(2, 64, 2) - 1, b.number(0))),
    "gguf:q4_0": Format(32, 18, lambda b: b.scaled(b.fields(2, 32, 4, 16) - 8, b.number(0))),
    "gguf:q4_1": Format(
        32, 20, lambda b: b.scaled(b.fields(4, 32, 4, 16), b.number(0), b.number(2))
    ),
    "gguf:q5_0": Format(32, 22, lambda b: b.scaled(_five_bits(b, 2) - 16, b.number(0))),
    "gguf:q5_1": Format(32, 24, lambda b: b.scaled(_five_bits(b, 4), b.number(0), b.number(2))),
    "gguf:q8_0": Format(32, 34, lambda b: b.scaled(_signed(b, 2, 32), b.number(0))),
    "gguf:q8_1": Format(32, 36, lambda b: b.scaled(_signed(b, 4, 32), b.number(0))),
    "gguf:q2_k": Format(256, 84, _q2_k),
    "gguf:q3_k": Format(256, 110, _q3_k),
    "gguf:q4_k": Format(256, 144, lambda b: _with_six_bit_scales(b, b.fields(16, 256, 4, 32))),
    "gguf:q5_k": Format(256, 176, _q5_k),
    "gguf:q6_k": Format(256, 210, _q6_k),
    "gguf:q8_k": Format(256, 292, lambda b: b.scaled(_signed(b, 4, 256), b.number(0, FLOAT))),
    "gguf:iq4_nl": Format(32, 18, _iq4_nl),
    "gguf:iq4_xs": Format(256, 136, _iq4_xs),
    "gguf:tq1_0": Format(256, 54, _tq1_0),
    "gguf:tq2_0": Format(256, 66, lambda b: b.scaled(b.fields(0, 256, 2, 32) - 1, b.number(64))),
    "gguf:mxfp4": Format(32, 17, _mxfp4),
    "gguf:nvfp4": Format(64, 36, _nvfp4),
}
