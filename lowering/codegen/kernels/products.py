"""Choosing how to multiply, and exact products of bytes with zero points."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from lowering.codegen.kernels import unpacked
from lowering.codegen.kernels.deferred import Factors, RowReduction
from lowering.codegen.kernels.dequantized import Dequantized, is_uniform, varies_only_along
from lowering.codegen.kernels.packing import Packing, Streams
from lowering.codegen.kernels.values import KernelValues
from lowering.codegen.machine import Simd
from lowering.codegen.tiles.bytes import Bytes
from lowering.codegen.tiles.format import Format
from lowering.codegen.tiles.plain import Plain
from lowering.common.dtypes import (
    BFLOAT16,
    DOUBLE,
    FLOAT,
    FLOAT16,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT32,
    UINT64,
)
from lowering.core import sizes
from lowering.core.quantized import Quantized
from lowering.core.sizes import Dim
from lowering.core.tensor import Multiply, Tensor, batched

TILED = (FLOAT, DOUBLE, INT32, UINT32, INT64, UINT64)
BYTES = (INT8, UINT8)
# A product with fewer columns would leave most of a tile idle.
_FEW_COLUMNS = 4
# Up to this depth, a sum of products of bytes less their zero points fits int32.
_EXACT_DEPTH = 2**31 // 255**2


class Products:
    """Left factors are `[batch, rows, *depth]`, and right ones `[batch, depth, columns]`."""

    def __init__(
        self, simd: Simd, values: KernelValues, packing: Packing, dequantized: Dequantized
    ) -> None:
        self._simd, self._values = simd, values
        self._packing, self._dequantized = packing, dequantized

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Of two matrices or two batches, in one of the `TILED` types."""
        if codes := self.as_bytes(a, b, -1):
            left, right = (each._replace(scale=None) for each in codes)
            return self.scaled(self.integer_matmul(left, right), *codes)
        own = self._dequantized.of(b)
        if own and a.dtype == FLOAT and (y := self.by_blocks(a, own)) is not None:
            return y
        if sizes.less(b.shape[-1], _FEW_COLUMNS) == 1:
            return (a.unsqueeze([-2]) * b.moveaxis(-1, -2).unsqueeze([-3])).sum(-1)
        return _in_batches(self.tiled, a, b)

    def integer_matmul(self, a: Quantized, b: Quantized) -> Tensor:
        """As NumPy's, of bytes whose zero points are the same along the depth."""
        (codes, zero), other = self.left_bytes(a), self.right_zero(b)
        if other is not None:
            self._values.emit_if_costly(codes)
        b.codes.builder.commit(b.codes)
        return less_zero_points(
            batched(codes, b.codes, functools.partial(_in_batches, self.of_bytes)),
            codes.shape[-1],
            (zero, lambda: codes.cast(INT32).sum(-1, keepdims=True)),
            (other, lambda: self.signed_sums(b.codes, (b.codes.rank - 2,))),
        )

    def scaled(self, sums: Tensor, a: Quantized, b: Quantized) -> Tensor:
        """The scale of `b` is for the last axis."""
        assert a.scale is not None and b.scale is not None
        left, right = a.scale.cast(FLOAT).reshape([]), b.scale.cast(FLOAT).reshape([b.scale.size])
        return sums.cast(FLOAT) * (left * right)

    def tiled(self, a: Tensor, b: Tensor, *, is_side_by_side: bool = False) -> Tensor:
        """Multiplies in the type of `a`, which is one of `TILED`."""
        own = self._dequantized.of(b)
        if own and own.codes.dtype in (FLOAT16, BFLOAT16) and (own.zero, own.scale) == (None, None):
            b = own.codes
        is_narrow = b.dtype == BFLOAT16 or (b.dtype == FLOAT16 and self._simd.widens_float16)
        stored = b.dtype if is_narrow and self._packing.is_weight(b) else a.dtype
        format = Plain(simd=self._simd, stored=stored).for_columns(b.shape[-1])
        is_plain = a.rank == 3 and not is_side_by_side and not self._packing.is_weight(b)
        is_unpacked = unpacked.pays(a) if is_plain and b.dtype == a.dtype else 0
        right = self._packing.matrices(format, b, is_unpacked)
        return self._product(format, a, b, right, is_side_by_side, is_unpacked)

    def by_blocks(self, a: Tensor, b: Quantized) -> Tensor | None:
        """Multiplies floats by a matrix of quantized weights, if a tile can unpack them."""
        if (found := self._packing.blocks(self._simd, b)) is None:
            return None
        rows = a.reshape([1, sizes.product(a.shape[:-1]), a.shape[-1]])
        y = self._product(found[0], rows, b.codes, found[1], False)
        return y.reshape([*a.shape[:-1], b.codes.shape[-1]])

    def of_bytes(self, a: Tensor, b: Tensor, *, is_side_by_side: bool = False) -> Tensor:
        """Multiplies what `left_bytes` gives by `b`, which is less 128 if it is unsigned."""
        format = Bytes(simd=self._simd).for_columns(b.shape[-1])
        return self._product(format, a, b, self._packing.matrices(format, b), is_side_by_side)

    def left_bytes(self, a: Quantized) -> tuple[Tensor, Tensor]:
        """Returns the same numbers as codes that a tile takes, and their zero point in int32."""
        codes, wanted = a.codes, Bytes(simd=self._simd).left
        zero = codes.builder.constant(0, INT32) if a.zero is None else _lean(a.zero).cast(INT32)
        if wanted in (INT16, codes.dtype):
            return codes, zero
        flipped = (codes.bitcast(UINT8) ^ 128).bitcast(wanted)
        return flipped, zero + (128 if wanted == UINT8 else -128)

    def right_zero(self, b: Quantized) -> Tensor | None:
        """Returns the zero point of the signed codes in int32, or None if it is 0 throughout."""
        offset = 128 * (b.codes.dtype == UINT8)
        if b.zero is None:
            return b.codes.builder.constant(-offset, INT32) if offset else None
        if self._packing.is_weight(b.zero) and (self._packing.array(b.zero) == offset).all():
            return None
        return _lean(b.zero).cast(INT32) - offset

    def centered(self, x: Quantized) -> Tensor:
        """Returns the codes less their zero points, ahead of time if both are weights."""
        packing, zero = self._packing, x.codes.lift(0) if x.zero is None else x.zero
        if not (packing.is_weight(x.codes) and packing.is_weight(zero)):
            return x._replace(scale=None).widened()
        zeros = packing.array(zero).astype(np.int32).reshape(-1, *[1] * (x.codes.rank - 1))
        return packing.stored(x.codes, packing.array(x.codes).astype(np.int32) - zeros)

    def signed_sums(self, codes: Tensor, axes: tuple[int, ...]) -> Tensor:
        """Returns the sums of a right factor's signed codes, ahead of time if it is a weight."""
        offset = 128 * (codes.dtype == UINT8) * sizes.product(codes.shape[axis] for axis in axes)
        if not self._packing.is_weight(codes):
            return codes.cast(INT32).sum(axes, keepdims=True) - offset
        totals = self._packing.array(codes).sum(axes, np.int64, keepdims=True) - offset
        return self._packing.stored(codes, totals.astype(np.int32))

    def as_bytes(self, a: Tensor, b: Tensor, axis: int) -> tuple[Quantized, Quantized] | None:
        """Returns the codes of two float operands, if a product of those can be scaled afterwards.

        The parameters of `b` may vary along `axis`.
        """
        left, right = self._dequantized.of(a), self._dequantized.of(b)
        if not (left and right and is_uniform(left) and varies_only_along(right, axis)):
            return None
        depth = b.size // sizes.maximum(b.shape[axis], 1) if axis == 0 else b.shape[-2]
        if sizes.less(_EXACT_DEPTH, depth) != 0 or not all(
            map(self.is_scaled_bytes, (left, right))
        ):
            return None
        return left, right

    def is_scaled_bytes(self, x: Quantized) -> bool:
        """Whether it has positive scales, so near 1 that no order of multiplying overflows."""
        if x.codes.dtype not in BYTES or x.scale is None or not self._packing.is_weight(x.scale):
            return False
        if x.zero is not None and x.zero.dtype != x.codes.dtype:
            return False
        scales = self._packing.array(x.scale).astype(np.float32)
        return bool(((scales > 2**-60) & (scales < 2**48)).all())

    def _product(
        self,
        format: Format,
        a: Tensor,
        b: Tensor,
        right: Streams,
        is_side_by_side: bool,
        is_unpacked: Dim = 0,
    ) -> Tensor:
        values = self._values
        is_attention = values.scores_in(a) and values.deferred(a, RowReduction)
        if values.product_in(a) and not is_attention:
            a.builder.commit(a)
        has_weights = self._packing.is_weight(b)
        plain = None if is_unpacked == 0 else b
        return values.product(
            Factors(format, a, b.shape[-1], right, has_weights, is_side_by_side, is_unpacked, plain)
        )


def _lean(parameter: Tensor) -> Tensor:
    return parameter.reshape([]) if parameter.size == 1 else parameter


def _in_batches(multiply: Multiply, a: Tensor, b: Tensor) -> Tensor:
    return (
        multiply(a, b) if a.rank == 3 else multiply(a.unsqueeze([0]), b.unsqueeze([0])).squeeze(0)
    )


def less_zero_points(
    product: Tensor,
    depth: Dim,
    left: tuple[Tensor, Callable[[], Tensor]],
    right: tuple[Tensor | None, Callable[[], Tensor]],
) -> Tensor:
    """Returns the sums of `(a - p) * (b - q)`, given those of `a * b`.

    Each side is its zero point, and what gives the sums of its codes. All of this wraps in int32.
    """
    (p, left_sums), (q, right_sums) = left, right
    if p.constant is None or p.constant.any():
        product -= p * right_sums()
    return product if q is None else product - q * (left_sums() - p * depth)
