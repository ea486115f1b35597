"""A product's right factor in the layout of its format: ahead of time, if it is a weight."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import onnx_ir as ir

from lowering.codegen.kernels.dequantized import varies_only_along
from lowering.codegen.kernels.values import KernelValues
from lowering.codegen.machine import Simd
from lowering.codegen.tiles.blocks import Blocks, RoundedBlocks
from lowering.codegen.tiles.format import Format
from lowering.common.dtypes import FLOAT, INT8, UINT8, Array
from lowering.core import sizes
from lowering.core.constant import Constant
from lowering.core.quantized import Quantized
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor
from lowering.core.weights import Weights
from lowering.linalg.body import Body, Scalar
from lowering.linalg.primitives import strided

Streams = Callable[[], Sequence[Tensor]]

# A block's size is a multiple of the first, so that it fills whole words. A longer one is cut.
_LEAST_BLOCK, _GREATEST_BLOCK, _BLOCK_OF_A_COLUMN = 16, 256, 64
# Zeros of the left factor meet the codes that fill the last block, so those must stay finite.
_GREATEST_SCALE = 2.0**100
# The type of the fields of a byte, by their bits.
FIELDS = {2: ir.DataType.UINT2, 4: ir.DataType.UINT4, 8: UINT8}


class Packing:
    def __init__(self, weights: Weights, values: KernelValues) -> None:
        self._weights, self._values = weights, values
        self._packed: dict[Hashable, Sequence[Tensor]] = {}

    def is_weight(self, x: Tensor) -> bool:
        is_stored = isinstance(x.handle, Constant)
        return (
            not self._weights.stays_outside(x.handle.tensor)
            if is_stored
            else x.constant is not None
        )

    def array(self, x: Tensor) -> Array:
        """Returns the elements of a weight, with any strides."""
        if x.constant is not None:
            return x.constant
        elements: Array = x.handle.view(self._weights)
        return elements.view(x.dtype.numpy())

    def stored(self, like: Tensor, array: Array) -> Tensor:
        return like.builder.stored(ir.Tensor(array, name="packed"))

    def fields(self, packed: Tensor, bits: int, columns: int, count: int) -> Tensor:
        """Returns the first fields of each column's bytes, as `[count, columns]`."""
        if not self.is_weight(packed):
            size = packed.size // columns
            shifts = packed.builder.constant(range(0, 8, bits), UINT8)
            codes: Tensor = (packed.reshape([columns, size, 1]) >> shifts) & (2**bits - 1)
            return codes.reshape([columns, size * 8 // bits]).slice(1, 0, count).transpose([1, 0])
        stored = packed.handle or Constant(ir.Tensor(np.array(packed.constant)))
        view = stored.reshaped([columns, -1]).unpacked(bits).sliced([range(columns), range(count)])
        return Tensor(packed.builder, FIELDS[bits], (count, columns), view.transposed([1, 0]))

    def matrices(self, format: Format, b: Tensor, is_skipped: Dim = 0) -> Streams:
        """`b` has the shape `[batch, depth, columns]`. Unsigned bytes lose 128."""
        [(dtype, group)] = format.right
        if not self.is_weight(b):
            b = (b ^ 128).bitcast(INT8) if b.dtype == UINT8 else b.cast(dtype)
            if self._values.product_in(b):
                b.builder.commit(b)
            return lambda: [self._at_run_time(format, b, is_skipped)]

        def pack() -> list[Array]:
            array = self.array(b)
            return [
                format.panels(
                    (array ^ 128).view(np.int8) if b.dtype == UINT8 else array, dtype, group
                )
            ]

        return self._once(format, [b], pack)

    def blocks(self, simd: Simd, b: Quantized) -> tuple[Format, Streams] | None:
        """Returns None unless `b` is a matrix of weights that a tile can unpack."""
        codes, zero, scale = b.codes, b.zero, b.scale
        parts = [each for each in (codes, zero, scale) if each is not None]
        if scale is None or codes.rank != 2 or not all(map(self.is_weight, parts)):
            return None
        (depth, columns), size = codes.shape, _BLOCK_OF_A_COLUMN
        assert isinstance(depth, int) and isinstance(columns, int)
        if is_blocked := not varies_only_along(b, 1):
            size = np.gcd(b.block_size, _GREATEST_BLOCK).item()
            if b.axis not in (0, -2) or b.block_size <= 0 or size < _LEAST_BLOCK:
                return None
        is_moderate = (abs(self.array(scale).astype(np.float32)) < _GREATEST_SCALE).all()
        if not (codes.dtype.is_integer() and b.bits <= 8 and is_moderate):
            return None
        offset = 2 ** (b.bits - 1) * codes.dtype.is_signed()

        def by_block(parameter: Tensor) -> Array:
            array = self.array(parameter).astype(np.float32)
            if not is_blocked or array.size == 1:
                return np.broadcast_to(array.reshape(-1), (-(-depth // size), columns))
            array = np.broadcast_to(array, (-(-depth // b.block_size), columns))
            return np.repeat(array, b.block_size // size, 0)[: -(-depth // size)]

        def pack() -> list[Array]:
            array = self.array(codes).view(np.uint8)
            array = (array ^ offset) & (2**b.bits - 1) if offset else array
            return format.packed(array, by_block(scale), zeros)

        zeros = np.full((1, 1), offset) if zero is None else by_block(zero) + offset
        is_bytes = bool((zeros == zeros.clip(0, 255).round()).all())
        shared = int(zeros.flat[0]) if is_bytes and not np.ptp(zeros) else None
        rounds = b.rounds_other and b.bits <= 4 and size == b.block_size
        format = (RoundedBlocks if rounds else Blocks)(
            simd=simd,
            bits=b.bits,
            block_size=size,
            zero=shared,
            zero_type=UINT8 if is_bytes else FLOAT,
        ).for_columns(columns)
        return format, self._once((format, b.block_size), parts, pack)

    def _once(
        self, layout: Hashable, sources: Sequence[Tensor], pack: Callable[[], Sequence[Array]]
    ) -> Streams:
        """A weight that several products read in one layout is stored once."""
        key = layout, *map(_identity, sources)

        def streams() -> Sequence[Tensor]:
            if key not in self._packed:
                self._packed[key] = [self.stored(sources[0], array.reshape(-1)) for array in pack()]
                for x in sources:
                    if isinstance(x.handle, Constant):
                        self._weights.release(x.handle.tensor)
            return self._packed[key]

        return streams

    def _at_run_time(self, format: Format, b: Tensor, is_skipped: Dim) -> Tensor:
        """The last row and column fill the rest, which meets zeros or gives unused sums."""
        (batch, depth, columns), [(_, group)] = b.shape, format.right

        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            matrix, panel, step, column, member = at
            places = [
                (strided(body, step, group, member, 1), depth, group),
                (strided(body, panel, format.width, column, 1), columns, format.width),
            ]
            inside = (
                index
                if size % count == 0
                else body.op("arith.minui", "index", index, body.index(size - 1))
                for index, size, count in places
            )
            return self._values.read(body, b, [matrix, *inside])

        panels, steps = sizes.ceil_divide(columns, format.width), sizes.ceil_divide(depth, group)
        shape = batch, sizes.select(is_skipped, 0, panels), steps, format.width, group
        packed = Tensor(b.builder, b.dtype, shape, self._values.fuse(element, [b]))
        flat = self._values.reshaped(packed, (packed.size,))
        return Tensor(b.builder, b.dtype, (packed.size,), flat)


def _identity(weight: Tensor) -> Hashable:
    elements = weight.handle if weight.constant is None else weight.constant.tobytes()
    return weight.dtype, weight.shape, elements
