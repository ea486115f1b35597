"""DequantizePacked."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOAT16, INT32, INT64
from lowering.common.errors import Unsupported
from lowering.common.formulas.gguf import FORMATS
from lowering.core.registry import rule
from lowering.core.tensor import Tensor, concat


@rule("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int) -> Tensor:
    if format not in FORMATS:
        raise Unsupported(f"the format '{format}' is not supported")
    elements, size, decode = FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise Unsupported(f"the shape's last dimension is not a multiple of {elements}")
    blocks = x.reshape([math.prod(shape) // elements, size])
    if 0 in shape:
        return x.builder.constant(0, DataType(output_dtype)).broadcast(shape)
    return decode(_Blocks(blocks)).cast(DataType(output_dtype)).reshape(shape)


@dataclass(frozen=True)
class _Blocks:
    data: Tensor

    def fields(self, start: int, count: int, bits: int, run: int = 1) -> Tensor:
        size, rows = count * bits // 8, self.data.shape[0]
        whole = self.data.slice(1, start, size)
        if bits == 8:
            return whole.cast(INT32)
        runs = whole.reshape([rows, size // run, 1, run]).cast(INT32)
        shifts = whole.builder.constant(list(range(0, 8, bits)), INT32).unsqueeze([1])
        return (runs >> shifts & (1 << bits) - 1).reshape([rows, count])

    def number(self, start: int, dtype: DataType = FLOAT16) -> Tensor:
        word, size = DataType.UINT16 if dtype == FLOAT16 else DataType.UINT32, dtype.bitwidth // 8
        parts = (self.data.slice(1, start + i, 1).cast(word) << 8 * i for i in range(size))
        return functools.reduce(lambda a, b: a | b, parts).bitcast(dtype).cast(FLOAT)

    def levels(self, table: Sequence[float], codes: Tensor) -> Tensor:
        return codes.builder.constant(table, FLOAT).take(0, codes.cast(INT64))

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        return concat(parts, 1)

    def scaled(self, codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
        rows, shares = scales.shape
        y = codes.reshape([rows, shares, codes.shape[1] // shares]).cast(FLOAT)
        y *= scales.unsqueeze([2])
        return (y if offsets is None else y + offsets.unsqueeze([2])).reshape(codes.shape)
