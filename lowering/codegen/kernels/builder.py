"""The builder of a module for one machine. What is not a product stays linalg."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.codegen import runtime, threads
from lowering.codegen.kernels.convolutions import Convolutions
from lowering.codegen.kernels.dequantized import Dequantized
from lowering.codegen.kernels.fusion import Fusion, is_read_plainly
from lowering.codegen.kernels.packing import Packing
from lowering.codegen.kernels.primitives import KernelPrimitives, Padded
from lowering.codegen.kernels.products import BYTES, TILED, Products
from lowering.codegen.kernels.tied import from_panels, tied_table
from lowering.codegen.kernels.values import KernelValues
from lowering.codegen.machine import Machine
from lowering.common.dtypes import FLOAT, FLOATS_16
from lowering.core import sizes
from lowering.core.builder import Handle, LoopBody, Padding, Window
from lowering.core.constant import Constant
from lowering.core.quantized import Quantized, spread
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.core.weights import Weights
from lowering.linalg.builder import LinalgBuilder
from lowering.linalg.channels_last import as_stored, image_order, in_order
from lowering.linalg.marks import Marks
from lowering.mlir.bindings import Module

# A longer chain of cheap steps is no longer cheap to repeat.
_CHEAP_DEPTH = 8


class KernelBuilder(LinalgBuilder):
    """With `marks`, which pin nothing, it is for an object file. Otherwise it may use threads."""

    blocks_deep_products = packs_factors = True
    gathers_to_broadcast = False

    _values: KernelValues
    _primitives: KernelPrimitives

    def __init__(self, weights: Weights, machine: Machine, marks: Marks | None = None) -> None:
        super().__init__(weights, marks, channels_last=True)
        self._last_bit.matters = False  # Our own LLVM fuses a product and a sum only if told to.
        self._simd = machine.simd
        # The table that the current node reads, if a product reads it too.
        self._tied: ir.TensorProtocol | None = None
        self._fusion, self._dequantized = Fusion(), Dequantized()
        self._packing = Packing(weights, self._values)
        self._products = Products(machine.simd, self._values, self._packing, self._dequantized)
        self._convolutions = Convolutions(self._values, self._products)

    def _new_values(self) -> KernelValues:
        return KernelValues(self._emitter)

    def _new_primitives(self) -> KernelPrimitives:
        parts = self._emitter, self._values, self._control, self._last_bit, self._folds
        return KernelPrimitives(*parts)

    # The function

    def enter(self, node: ir.Node) -> None:
        self._tied = tied_table(node)

    def begin(self, inputs: Sequence[ir.Value]) -> list[Tensor]:
        arguments, emitter = super().begin(inputs), self._emitter
        if not self._marker:
            count = emitter.op("func.call", emitter.index_type, callee=f"@{runtime.COUNT}")
            self._values.threads = emitter.symbol(count, 1, runtime.MAX_THREADS)
            self._values.functions[runtime.COUNT] = threads.COUNT_DECLARATION
        return arguments

    def finish(self, outputs: Sequence[ir.Value], results: Sequence[Tensor]) -> Module:
        for output, x in zip(outputs, results, strict=True):
            self.at(output.name or "")
            self._values.value(x)
        self._emitter.define(self._values.functions.values())
        return super().finish(outputs, results)

    def bind(self, value: ir.Value, x: Tensor) -> Tensor:
        y = super().bind(value, x)
        self._dequantized.remember(y.handle, self._dequantized.of(x))
        return y

    def _stays_fused(self, value: ir.Value, x: Tensor) -> bool:
        if (fused := self._values.pending(as_stored(x))) is None:
            return False
        fused.is_costly |= fused.depth > _CHEAP_DEPTH
        has_scores = self._values.scores_in(x) is not None
        if self._fusion.has_one_end(value, through_rows=has_scores):
            return True
        if (own := self._dequantized.of(x)) and is_read_plainly(value):
            self.commit(own.codes)  # Each reader would rather read bytes than floats.
            return True
        return False

    def loop(
        self,
        count: Dim,
        initial: Sequence[Tensor],
        body: LoopBody,
        loop_condition: Tensor | None = None,
    ) -> list[Tensor]:
        for x in initial:
            self.commit(x)
        self._values.emit_products()
        return super().loop(count, initial, body, loop_condition)

    # Arithmetic

    def elementwise(
        self, name: str, operands: Sequence[Tensor], dtype: DataType, shape: Shape
    ) -> Handle:
        handle, source = super().elementwise(name, operands, dtype, shape), operands[0]
        is_widened = name == "cast" and source.dtype in FLOATS_16 and dtype == FLOAT
        if is_widened and self._packing.is_weight(source):
            self._dequantized.remember(handle, Quantized(source))
        return handle

    def dequantize(self, x: Quantized) -> Tensor:
        return self._dequantized.widened(x)

    def fields(self, packed: Tensor, bits: int, columns: int, count: int) -> Tensor:
        """Returns the first fields of each column's bytes, as `[count, columns]`."""
        return self._packing.fields(packed, bits, columns, count)

    def sums_accurately(self, x: Tensor, axes: Sequence[int]) -> bool:
        return self._primitives.sums_accurately(x, axes)

    def matmul(self, a: Tensor, b: Tensor, shape: Shape) -> Handle:
        if a.dtype not in TILED or 0 in (*a.shape, *b.shape):
            return super().matmul(a, b, shape)
        return self._handle(self._products.matmul(a, b).reshape(shape))

    def quantized_matmul(self, a: Tensor | Quantized, b: Quantized) -> Tensor:
        if isinstance(a, Tensor):
            return a.widened().cast(FLOAT) @ self.dequantize(b)
        if _are_bytes(a, b) and _is_by_line(a, -1) and _is_by_line(b, -2):
            return self._products.integer_matmul(a, b)
        return super().quantized_matmul(a, b)

    # Convolutions

    def image(self, x: Tensor) -> Tensor:
        if handle := self._dequantized.moved(x, self.image):
            return Tensor(self, x.dtype, x.shape, handle)
        return self._primitives.restored(self._channels_last(x), image_order(x.rank))

    def filters(self, x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
        return weights

    def convolve(
        self, x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None = None
    ) -> Tensor:
        if x.dtype not in TILED or not _has_kernel(x, weights, window, groups):
            return self.convolve_by_windows(x, weights, window, groups, bias)
        if codes := self._products.as_bytes(x, weights, 0):
            image = codes[0]._replace(codes=self._channels_last(codes[0].codes))
            y = self._convolutions.of_bytes(image, codes[1], window, groups)
            y = self._products.scaled(y, *codes)
        else:
            y = self._convolutions.plain(self._channels_last(x), weights, window, groups)
        return self._primitives.restored(y if bias is None else y + bias, image_order(x.rank))

    def quantized_convolve(
        self,
        x: Quantized,
        weights: Quantized,
        window: Window,
        padding: Padding,
        groups: int,
        bias: Tensor | None = None,
    ) -> Tensor:
        if not (_are_bytes(x, weights) and _has_kernel(x.codes, weights.codes, window, groups)):
            return super().quantized_convolve(x, weights, window, padding, groups, bias)
        if weights.zero is not None:
            spread(weights.zero, weights.codes, 0)  # Only to require that it fits.
        padded = window.pad(x.codes, padding, 0 if x.zero is None else x.zero)
        image = x._replace(codes=self._channels_last(padded))
        y = self._convolutions.of_bytes(image, weights, window, groups)
        return self._primitives.restored(y if bias is None else y + bias, image_order(y.rank))

    def _channels_last(self, x: Tensor) -> Tensor:
        """Returns an image as `[N, *spatial, C]`, ready to be read many times."""
        stored = in_order(x, image_order(x.rank))
        if not isinstance(stored.handle, Padded):
            self.commit(stored)
        return stored

    # Layout. A weight is stored as it is read.

    def reshape(self, x: Tensor, shape: Shape) -> Handle:
        moved = self._dequantized.moved(x, lambda codes: codes.reshape(shape))
        return moved or self._folds.reshape(x, shape) or super().reshape(x, shape)

    def transpose(self, x: Tensor, order: Sequence[int], shape: Shape) -> Handle:
        moved = self._dequantized.transposed(x, order) or self._folds.transpose(x, order)
        return moved or super().transpose(x, order, shape)

    def slice(self, x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> Handle:
        def sliced(codes: Tensor) -> Tensor:
            return Tensor(self, codes.dtype, shape, self.slice(codes, starts, steps, shape))

        moved = self._dequantized.moved(x, sliced) or self._folds.slice(x, starts, steps, shape)
        return moved or super().slice(x, starts, steps, shape)

    def pad(self, x: Tensor, before: Shape, after: Shape, fill: Tensor, shape: Shape) -> Handle:
        own = self._dequantized.of(x)
        is_zero = fill.constant is not None and not any(fill.constant.tobytes())
        if own and is_zero and self._products.is_scaled_bytes(own):
            zero = 0 if own.zero is None or own.zero.size != 1 else own.zero.reshape([])
            if moved := self._dequantized.moved(x, lambda codes: codes.pad(before, after, zero)):
                return moved
        return super().pad(x, before, after, fill, shape)

    def gather(self, x: Tensor, indices: Mapping[int, Tensor], shape: Shape) -> Handle:
        if isinstance(x.handle, Constant) and x.handle.tensor is self._tied:
            if (
                self._packing.is_weight(table := self.stored(x.handle.tensor))
                and table.size == x.size
            ):
                x = from_panels(table, self._simd, self._packing, self._values).reshape(x.shape)
        return super().gather(x, indices, shape)

    def scatter(
        self, x: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: str
    ) -> Handle:
        for each in (*indices, updates):  # Its loops would compute a product for each element.
            self._values.emit_if_costly(each)
        return super().scatter(x, indices, updates, combine)

    def _handle(self, x: Tensor) -> Handle:
        return self._values.value(x) if x.handle is None else x.handle


def _are_bytes(*operands: Quantized) -> bool:
    return all(
        x.codes.dtype in BYTES and x.scale is None and x.codes.rank > 1 and 0 not in x.codes.shape
        for x in operands
    )


def _is_by_line(x: Quantized, depth_axis: int) -> bool:
    """Whether its zero point is the same along the depth."""
    if x.zero is None or x.zero.size == 1:
        return True
    x.zero.broadcast(x.codes.shape)  # Only to require that it does.
    return x.zero.rank < -depth_axis or x.zero.shape[depth_axis] == 1


def _has_kernel(x: Tensor, weights: Tensor, window: Window, groups: int) -> bool:
    """An empty convolution has none, and needs none."""
    filters = weights.shape[0]
    x.builder.require(sizes.equal(filters % groups, 0), "the groups do not divide the filters")
    return 0 not in (*x.shape, *weights.shape, *window.positions)
