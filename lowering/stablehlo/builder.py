"""The primitives, for StableHLO."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, INT64
from lowering.core import sizes
from lowering.core.builder import Branch, Builder, Handle, LoopBody, Window
from lowering.core.scopes import Scoped
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.core.weights import Weights
from lowering.mlir.bindings import Module, Value
from lowering.mlir.module import integer_array
from lowering.stablehlo import contractions, control, elementwise, indexing
from lowering.stablehlo.emitter import Emitter, Windows, static


class StableHloBuilder(Builder):
    unrolls_blocks = True

    def __init__(self, weights: Weights) -> None:
        self.emitter = Emitter(weights)
        self._reshaped_from = Scoped[Value, Tensor](self.emitter.scopes)
        self._unchecked: dict[tuple[str, str], None] = {}

    # The function

    def at(self, name: str) -> str:
        return self.emitter.at(name)

    def begin(self, inputs: Sequence[ir.Value]) -> list[Tensor]:
        declared = [
            (dtype, static(sizes.symbol(0) if dim is None else dim for dim in dims))
            for dtype, dims in map(self.declared, inputs)
        ]
        types = [self.emitter.tensor_type(*each) for each in declared]
        arguments = self.emitter.open_function(inputs, types)
        return [Tensor(self, *each, given) for each, given in zip(declared, arguments, strict=True)]

    def bind(self, value: ir.Value, x: Tensor) -> Tensor:
        static(x.shape)
        return x

    def finish(self, outputs: Sequence[ir.Value], results: Sequence[Tensor]) -> Module:
        values = []
        for output, x in zip(outputs, results, strict=True):
            self.at(output.name or "")
            self.declared_shape(output, x)
            values.append(self.emitter.value(x))
        self.at("main")
        return self.emitter.close_function(outputs, [x.dtype for x in results], values)

    def commit(self, x: Tensor) -> None:
        """Fusion is left to XLA."""

    def unchecked(self) -> list[tuple[str, str]]:
        return list(self._unchecked)

    # Sources

    def iota(self, count: Dim) -> Handle:
        return self.emitter.hlo("iota", INT64, [count], iota_dimension="0 : i64")

    # Arithmetic. An empty result needs no op, nor a handle.

    def elementwise(
        self, name: str, operands: Sequence[Tensor], dtype: DataType, shape: Shape
    ) -> Handle:
        if 0 in static(shape):
            return None
        return self.emitter.value(elementwise.compute(name, operands, dtype).broadcast(shape))

    def reduce(self, combine: str, x: Tensor, axes: Sequence[int], shape: Shape) -> Handle:
        return self.emitter.value(contractions.reduce(combine, x, axes, shape))

    def matmul(self, a: Tensor, b: Tensor, shape: Shape, accumulator: DataType) -> Handle:
        if 0 in (*a.shape, *b.shape):
            return self.emitter.value(self.constant(0, accumulator).broadcast(shape))
        return contractions.matmul(a, b, shape, accumulator)

    def convolve(
        self, x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None = None
    ) -> Tensor:
        if 0 in (*x.shape, *weights.shape, *window.positions):
            return self.convolve_by_windows(x, weights, window, groups, bias)
        y = contractions.convolve(x, weights, window, groups)
        return y if bias is None else y + bias.along(1, y.rank)

    # Layout

    def broadcast(self, x: Tensor, shape: Shape) -> Handle:
        axes = integer_array(range(len(shape) - x.rank, len(shape)))
        return self._moved("broadcast_in_dim", shape, x, broadcast_dimensions=axes)

    def reshape(self, x: Tensor, shape: Shape) -> Handle:
        """A chain of reshapes comes out as one."""
        if 0 in static(shape):
            return None
        if (first := self._reshaped_from.get(self.emitter.value(x))) is not None:
            x = first
        if x.shape == shape:
            return self.emitter.value(x)
        value = self._moved("reshape", shape, x)
        self._reshaped_from[value] = x
        return value

    def transpose(self, x: Tensor, order: Sequence[int], shape: Shape) -> Handle:
        return self._moved("transpose", shape, x, permutation=integer_array(order))

    def slice(self, x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> Handle:
        if 0 in static(shape):
            return None
        spans = [(count - 1) * step + 1 for count, step in zip(static(shape), steps, strict=True)]
        if not all(isinstance(start, int) for start in starts):
            origin = [self.constant(start, INT64) for start in starts]
            run = self._moved("dynamic_slice", spans, x, *origin, slice_sizes=integer_array(spans))
            if spans == list(shape):
                return run
            x, starts = Tensor(self, x.dtype, spans, run), [0] * x.rank
        ends = [start + span for start, span in zip(static(starts), spans, strict=True)]
        return self._moved(
            "slice",
            shape,
            x,
            start_indices=integer_array(static(starts)),
            limit_indices=integer_array(ends),
            strides=integer_array(steps),
        )

    def concat(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Handle:
        return self._moved("concatenate", shape, *parts, dimension=f"{axis} : i64")

    def pad(self, x: Tensor, before: Shape, after: Shape, fill: Tensor, shape: Shape) -> Handle:
        return self._moved(
            "pad",
            shape,
            x,
            fill,
            edge_padding_low=integer_array(static(before)),
            edge_padding_high=integer_array(static(after)),
            interior_padding=integer_array([0] * x.rank),
        )

    def windows(self, x: Tensor, window: Window) -> Tensor:
        shape = (*x.shape[:2], *window.positions, *window.kernel)
        return Tensor(self, x.dtype, shape, Windows(x, window))

    def gather(self, x: Tensor, indices: Mapping[int, Tensor], shape: Shape) -> Handle:
        if 0 in static(shape):
            return None
        self.require(int(0 not in x.shape), "an index is out of range")
        return indexing.gather(x, indices, shape)

    def scatter(
        self, x: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: str
    ) -> Handle:
        if 0 in (*x.shape, *updates.shape):
            return self.emitter.value(x)
        return indexing.scatter(x, indices, updates, combine)

    def _moved(
        self, name: str, shape: Sequence[Dim], *operands: Tensor, **attributes: str
    ) -> Handle:
        if 0 in static(shape):
            return None
        return self.emitter.hlo(name, operands[0].dtype, shape, *operands, **attributes)

    # Run-time decisions

    def item(self, x: Tensor) -> Dim:
        low, high = (0, 1) if x.dtype == BOOL else (sizes.INT64_MIN, sizes.INT64_MAX)
        return self.emitter.items.symbol(x, low, high)

    def assertion(self, condition: Dim, message: str) -> None:
        self._unchecked[self.emitter.place, message] = None

    def branch(self, condition: Dim, then: Branch, otherwise: Branch) -> list[Tensor]:
        return control.branch(self.emitter.items.mask(self, condition), then, otherwise)

    def loop(
        self,
        count: Dim,
        initial: Sequence[Tensor],
        body: LoopBody,
        loop_condition: Tensor | None = None,
    ) -> list[Tensor]:
        goes_on = self.constant(True, BOOL) if loop_condition is None else loop_condition
        return control.loop(count, initial, body, goes_on)
