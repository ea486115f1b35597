"""DequantizePacked: GGUF's block formats, but for those that need a large codebook.

A decoder takes bytes as `[blocks, bytes]` and gives floats as `[blocks, elements]`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOAT16, INT32, INT64, UINT8
from lowering.common.errors import Unsupported
from lowering.core.registry import rule
from lowering.core.tensor import Tensor, concat

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# GGUF doubles the values of float4e2m1, halves their scale, and has no negative zero.
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@rule("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int) -> Tensor:
    if format not in _FORMATS:
        raise Unsupported(f"the format '{format}' is not supported")
    elements, size, decode = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise Unsupported(f"the shape's last dimension is not a multiple of {elements}")
    blocks = x.reshape([math.prod(shape) // elements, size])
    if 0 in shape:
        return x.builder.constant(0, DataType(output_dtype)).broadcast(shape)
    return decode(blocks).cast(DataType(output_dtype)).reshape(shape)


def _number(blocks: Tensor, start: int, dtype: DataType = FLOAT16) -> Tensor:
    """Reads one little-endian float from each block."""
    word = DataType.UINT16 if dtype == FLOAT16 else DataType.UINT32
    parts = (blocks.slice(1, start + i, 1).cast(word) << 8 * i for i in range(dtype.bitwidth // 8))
    return functools.reduce(lambda a, b: a | b, parts).bitcast(dtype).cast(FLOAT)


def _signed(blocks: Tensor, start: int, count: int) -> Tensor:
    return blocks.slice(1, start, count).bitcast(DataType.INT8)


def _fields(blocks: Tensor, start: int, count: int, bits: int, run: int = 1) -> Tensor:
    """Reads `count` fields. A `run` of bytes gives the lowest field of each, then the next."""
    size, rows = count * bits // 8, blocks.shape[0]
    runs = blocks.slice(1, start, size).reshape([rows, size // run, 1, run]).cast(INT32)
    shifts = blocks.builder.constant(list(range(0, 8, bits)), INT32).unsqueeze([1])
    return (runs >> shifts & (1 << bits) - 1).reshape([rows, count])


def _scaled(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each scale and offset serves an equal share of its block."""
    rows, shares = scales.shape
    y = codes.reshape([rows, shares, codes.shape[1] // shares]).cast(FLOAT) * scales.unsqueeze([2])
    return (y if offsets is None else y + offsets.unsqueeze([2])).reshape(codes.shape)


def _levels(table: Sequence[int], codes: Tensor) -> Tensor:
    return codes.builder.constant(table, FLOAT).take(0, codes.cast(INT64))


def _five_bits(b: Tensor, start: int) -> Tensor:
    return _fields(b, start, 32, 1) << 4 | _fields(b, start + 4, 32, 4, 16)


def _q2_k(b: Tensor) -> Tensor:
    pairs = b.slice(1, 0, 16)
    scales, minima = _scaled(pairs & 15, _number(b, 80)), _scaled(pairs >> 4, _number(b, 82))
    return _scaled(_fields(b, 16, 256, 2, 32), scales, -minima)


def _q3_k(b: Tensor) -> Tensor:
    scales = (_fields(b, 104, 16, 2, 4) << 4 | _fields(b, 96, 16, 4, 8)) - 32
    codes = (_fields(b, 0, 256, 1, 32) << 2 | _fields(b, 32, 256, 2, 32)) - 4
    return _scaled(codes, _scaled(scales, _number(b, 108)))


def _with_six_bit_scales(b: Tensor, codes: Tensor) -> Tensor:
    """Of eight scales or minima, four are whole, and four fill the bits that those leave."""

    def factors(whole: Tensor, nibbles: Tensor, unit: Tensor) -> Tensor:
        return _scaled(concat([whole & 63, whole >> 6 << 4 | nibbles], 1), unit)

    shared = b.slice(1, 12, 4)
    scales = factors(b.slice(1, 4, 4), shared & 15, _number(b, 0))
    return _scaled(codes, scales, -factors(b.slice(1, 8, 4), shared >> 4, _number(b, 2)))


def _q5_k(b: Tensor) -> Tensor:
    return _with_six_bit_scales(b, _fields(b, 16, 256, 1, 32) << 4 | _fields(b, 48, 256, 4, 32))


def _q6_k(b: Tensor) -> Tensor:
    codes = (_fields(b, 128, 256, 2, 32) << 4 | _fields(b, 0, 256, 4, 64)) - 32
    return _scaled(codes, _scaled(_signed(b, 192, 16), _number(b, 208)))


def _iq4_nl(b: Tensor) -> Tensor:
    return _scaled(_levels(_NONLINEAR_LEVELS, _fields(b, 2, 32, 4, 16)), _number(b, 0))


def _iq4_xs(b: Tensor) -> Tensor:
    scales = _scaled((_fields(b, 2, 8, 2) << 4 | _fields(b, 4, 8, 4)) - 32, _number(b, 0))
    return _scaled(_levels(_NONLINEAR_LEVELS, _fields(b, 8, 256, 4, 16)), scales)


def _tq1_0(b: Tensor) -> Tensor:
    def digits(start: int, size: int, count: int) -> Tensor:
        """A byte is a fraction of 256, and these are its first digits in base 3."""
        powers = b.builder.constant([[3**i] for i in range(count)], UINT8)
        fractions = b.slice(1, start, size).unsqueeze([1]) * powers
        return (fractions.cast(INT32) * 3 >> 8).reshape([b.shape[0], count * size])

    codes = concat([digits(0, 32, 5), digits(32, 16, 5), digits(48, 4, 4)], 1)
    return _scaled(codes - 1, _number(b, 52))


def _mxfp4(b: Tensor) -> Tensor:
    # 2 ** (exponent - 128). The two least are subnormal, and 255 is not NaN here.
    exponent = b.slice(1, 0, 1).cast(INT32)
    bits = (exponent < 2).where(exponent + 1 << 21, exponent - 1 << 23)
    return _scaled(_levels(_DOUBLED_FLOAT4, _fields(b, 1, 32, 4, 16)), bits.bitcast(FLOAT))


def _nvfp4(b: Tensor) -> Tensor:
    # Float8e4m3fn with the sign ignored and no NaN: 127 stands for 0, and 255 for 480.
    codes = b.slice(1, 0, 4)
    scales = (codes & 127).bitcast(DataType.FLOAT8E4M3FN).cast(FLOAT)
    scales = codes.eq(127).where(0, codes.eq(255).where(480, scales))
    return _scaled(_levels(_DOUBLED_FLOAT4, _fields(b, 4, 64, 4, 8)), scales * 0.5)


# The elements and the bytes in a block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    "gguf:q1_0": (128, 18, lambda b: _scaled(_fields(b, 2, 128, 1) * 2 - 1, _number(b, 0))),
    "gguf:q2_0": (64, 18, lambda b: _scaled(_fields(b, 2, 64, 2) - 1, _number(b, 0))),
    "gguf:q4_0": (32, 18, lambda b: _scaled(_fields(b, 2, 32, 4, 16) - 8, _number(b, 0))),
    "gguf:q4_1": (
        32,
        20,
        lambda b: _scaled(_fields(b, 4, 32, 4, 16), _number(b, 0), _number(b, 2)),
    ),
    "gguf:q5_0": (32, 22, lambda b: _scaled(_five_bits(b, 2) - 16, _number(b, 0))),
    "gguf:q5_1": (32, 24, lambda b: _scaled(_five_bits(b, 4), _number(b, 0), _number(b, 2))),
    "gguf:q8_0": (32, 34, lambda b: _scaled(_signed(b, 2, 32), _number(b, 0))),
    "gguf:q8_1": (32, 36, lambda b: _scaled(_signed(b, 4, 32), _number(b, 0))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_scales(b, _fields(b, 16, 256, 4, 32))),
    "gguf:q5_k": (256, 176, _q5_k),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _scaled(_signed(b, 4, 256), _number(b, 0, FLOAT))),
    "gguf:iq4_nl": (32, 18, _iq4_nl),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _scaled(_fields(b, 0, 256, 2, 32) - 1, _number(b, 64))),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}
