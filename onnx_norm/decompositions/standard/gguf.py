"""DequantizePacked."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOAT16, INT32, UINT8
from lowering.common.formulas.gguf import FORMATS
from onnx_norm.decompositions._floats import float_of_bits
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


def _is_known(*, format: str, shape: Sequence[int]) -> bool:
    is_valid = format in FORMATS and len(shape) > 0 and min(shape) >= 0
    return is_valid and shape[-1] % FORMATS[format].elements == 0


@decomposition(
    "DequantizePacked",
    since=18,
    types=[UINT8],
    uses="Add BitwiseAnd Concat Div Gather Greater Less Mul Neg Reshape Slice Sub Unsqueeze Where",
    when=_is_known,
)
def dequantize_packed(x: Expr, *, format: str, shape: Sequence[int], output_dtype: int) -> Expr:
    """From 30 to 100 nodes. The bytes stay packed, and a few values have the result's size."""
    elements, size, decode = FORMATS[format]
    if not (rows := math.prod(shape) // elements):
        return x.cast(DataType(output_dtype)).reshape_to(*shape)
    return decode(_Blocks(x.reshape(rows, size), rows)).cast(DataType(output_dtype)).reshape(*shape)


@dataclass(frozen=True)
class _Blocks:
    data: Expr
    rows: int

    def fields(self, start: int, count: int, bits: int, run: int = 1) -> Expr:
        size = count * bits // 8
        whole = self.data.slice(1, start, start + size).cast(INT32)
        if bits == 8:
            return whole
        places = whole.constant([[2**shift] for shift in range(0, 8, bits)])
        shifted = whole.reshape(self.rows, size // run, 1, run) // places
        return op.BitwiseAnd(shifted, 2**bits - 1).reshape(self.rows, count)

    def number(self, start: int, dtype: DataType = FLOAT16) -> Expr:
        *low, top = (self.fields(start + i, 1, 8) for i in range(dtype.bitwidth // 8))
        signed = (top < 128).where(top, top - 256)
        word = functools.reduce(lambda high, byte: high * 256 + byte, reversed(low), signed)
        return float_of_bits(word, dtype)

    def levels(self, table: Sequence[float], codes: Expr) -> Expr:
        return op.Gather(codes.constant(table, FLOAT), codes)

    def joined(self, parts: Sequence[Expr]) -> Expr:
        return op.Concat(*parts, axis=1)

    def scaled(self, codes: Expr, scales: Expr, offsets: Expr | None = None) -> Expr:
        y = codes.cast(FLOAT).reshape(self.rows, scales.size(1), -1) * scales.unsqueeze(2)
        return (y if offsets is None else y + offsets.unsqueeze(2)).reshape(self.rows, -1)
