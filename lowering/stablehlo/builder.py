"""The primitives, for StableHLO."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, INT32, INT64, UNSIGNED
from lowering.core import sizes
from lowering.core.builder import Branch, Builder, Handle, LoopBody, Window
from lowering.core.scopes import Scoped
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.core.weights import Weights
from lowering.mlir.bindings import Module, Value
from lowering.mlir.module import integer_array
from lowering.stablehlo import contractions, control, elementwise, indexing, layout
from lowering.stablehlo.dimensions import is_static
from lowering.stablehlo.emitter import Emitter, Windows

_ANY_SIZE = sizes.symbol(-1)


class StableHloBuilder(Builder):
    unrolls_blocks = True

    def __init__(self, weights: Weights) -> None:
        self.emitter = Emitter(weights)
        self._dimensions = self.emitter.dimensions
        self._reshaped_from = Scoped[Value, Tensor](self.emitter.scopes)
        self._unchecked: dict[tuple[str, str], None] = {}

    # The function

    def at(self, name: str) -> str:
        return self.emitter.at(name)

    def begin(self, inputs: Sequence[ir.Value]) -> list[Tensor]:
        declared = [
            (dtype, [_ANY_SIZE if dim is None else dim for dim in dims])
            for dtype, dims in map(self.declared, inputs)
        ]
        types = [self.emitter.tensor_type(*each) for each in declared]
        arguments = self.emitter.open_function(inputs, types)
        return [
            Tensor(self, dtype, self._measured(given, dtype, dims), given)
            for given, (dtype, dims) in zip(arguments, declared, strict=True)
        ]

    def _measured(self, argument: Value, dtype: DataType, dims: Sequence[Dim]) -> list[Dim]:
        if dtype in UNSIGNED and not is_static(dims):  # IREE reads no size of an unsigned tensor.
            signed = self.emitter.tensor_type(INT32, dims)
            argument = self.emitter.op("stablehlo.convert", signed, argument)
        return [d if isinstance(d, int) else self._size(argument, i) for i, d in enumerate(dims)]

    def _size(self, argument: Value, axis: int) -> Dim:
        emitter, kind = self.emitter, self.emitter.tensor_type(INT32, ())
        read = emitter.op("stablehlo.get_dimension_size", kind, argument, dimension=f"{axis} : i64")
        size = emitter.items.symbol(x := Tensor(self, INT32, (), read), 0, 2**31 - 1)
        emitter.sizes.define(size, x)
        self._dimensions.add(size)
        return size

    def bind(self, value: ir.Value, x: Tensor) -> Tensor:
        self._dimensions.checked(x.shape)
        return x

    def finish(self, outputs: Sequence[ir.Value], results: Sequence[Tensor]) -> Module:
        values = []
        for output, x in zip(outputs, results, strict=True):
            self.at(output.name or "")
            values.append(self.emitter.value(x.broadcast(self.declared_shape(output, x))))
        for condition, (place, message) in self._dimensions.checks.items():
            self.at(place)
            self.emitter.shape_assertion(self.emitter.mask(self, condition), f"{place}: {message}")
        self.at("main")
        return self.emitter.close_function(outputs, [x.dtype for x in results], values)

    def commit(self, x: Tensor) -> None:
        """Fusion is left to XLA."""

    def unchecked(self) -> list[tuple[str, str]]:
        return list(self._unchecked)

    def checks_sizes(self) -> bool:
        return bool(self._dimensions.checks)

    # Sources

    def iota(self, count: Dim) -> Handle:
        if isinstance(count, int):
            return self.emitter.hlo("iota", INT64, [count], iota_dimension="0 : i64")
        emitter, shape = self.emitter, self.emitter.listed(self, [count])
        places = emitter.hlo("dynamic_iota", INT64, [count], shape, iota_dimension="0 : i64")
        # IREE fails to schedule a kernel of no operands if a branch or a loop shares its result.
        zero = emitter.hlo("optimization_barrier", INT64, (), self.constant(0, INT64))
        return (Tensor(self, INT64, [count], places) + Tensor(self, INT64, (), zero)).handle

    # Arithmetic. An empty result needs no op, nor a handle.

    def elementwise(
        self, name: str, operands: Sequence[Tensor], dtype: DataType, shape: Shape
    ) -> Handle:
        if self._is_empty(shape):
            return None
        return self.emitter.value(elementwise.compute(name, operands, dtype).broadcast(shape))

    def reduce(self, combine: str, x: Tensor, axes: Sequence[int], shape: Shape) -> Handle:
        return self.emitter.value(contractions.reduce(combine, x, axes, shape))

    def matmul(self, a: Tensor, b: Tensor, shape: Shape) -> Handle:
        if 0 in (*a.shape, *b.shape):
            return self.emitter.value(self.constant(0, a.dtype).broadcast(shape))
        if not is_static(shape) and (operands := self._unflattened(a, b)):
            whole = (*operands[0].shape[:-1], shape[-1])
            y = Tensor(self, a.dtype, whole, contractions.matmul(*operands, whole))
            return self.emitter.value(y.reshape(shape))
        return contractions.matmul(a, b, shape)

    def _unflattened(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor] | None:
        """Returns the operands as they were before their batch axes were merged, if that is known.

        Then no dynamic reshape is left, as the result's cancels with the one that follows.
        """
        left, right = (self._reshaped_from.get(self.emitter.value(x)) for x in (a, b))
        if left is None or left.rank < 2 or left.shape[-1] != a.shape[-1]:
            return None
        if b.rank == 2:
            return (left, b) if sizes.product(left.shape[:-1]) == a.shape[0] else None
        batch = left.shape[:-2]
        if right is None or (left.shape[-2], right.shape) != (a.shape[1], (*batch, *b.shape[1:])):
            return None
        return (left, right) if batch and sizes.product(batch) == a.shape[0] else None

    def convolve(
        self, x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None = None
    ) -> Tensor:
        if 0 in (*x.shape, *weights.shape, *window.positions):
            return self.convolve_by_windows(x, weights, window, groups, bias)
        # IREE's convolution takes no dynamic size but the batch, and that only without groups.
        if is_static((*x.shape[1 if groups == 1 else 0 :], *weights.shape)):
            y = contractions.convolve(x, weights, window, groups)
        elif weights.shape[:2] == (groups, 1) and contractions.has_few_taps(window):
            y = contractions.convolve_by_taps(x, weights, window)
        else:
            y = contractions.convolve_as_product(x, weights, window, groups)
        return y if bias is None else y + bias.along(1, y.rank)

    # Layout

    def broadcast(self, x: Tensor, shape: Shape) -> Handle:
        axes = range(len(shape) - x.rank, len(shape))
        return None if self._is_empty(shape) else layout.broadcast(x, shape, axes)

    def reshape(self, x: Tensor, shape: Shape) -> Handle:
        """A chain of reshapes comes out as one."""
        if self._is_empty(shape):
            return None
        if (first := self._reshaped_from.get(self.emitter.value(x))) is not None:
            x = first
        if x.shape == shape:
            return self.emitter.value(x)
        value = layout.reshape(x, shape)
        self._reshaped_from[value] = x
        return value

    def transpose(self, x: Tensor, order: Sequence[int], shape: Shape) -> Handle:
        if self._is_empty(shape):
            return None
        return self.emitter.hlo("transpose", x.dtype, shape, x, permutation=integer_array(order))

    def slice(self, x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> Handle:
        return None if self._is_empty(shape) else layout.sliced(x, starts, steps, shape)

    def concat(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Handle:
        return None if self._is_empty(shape) else layout.joined(parts, axis, shape)

    def pad(self, x: Tensor, before: Shape, after: Shape, fill: Tensor, shape: Shape) -> Handle:
        return None if self._is_empty(shape) else layout.padded(x, before, after, fill, shape)

    def windows(self, x: Tensor, window: Window) -> Tensor:
        shape = (*x.shape[:2], *window.positions, *window.kernel)
        return Tensor(self, x.dtype, shape, Windows(x, window))

    def gather(self, x: Tensor, indices: Mapping[int, Tensor], shape: Shape) -> Handle:
        if self._is_empty(shape):
            return None
        if 0 in x.shape:
            self.require(sizes.equal(sizes.product(shape), 0), "an index is out of range")
            return self.emitter.value(x.lift(0).broadcast(shape))
        return indexing.gather(x, indices, shape)

    def scatter(
        self, x: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: str
    ) -> Handle:
        if 0 in (*x.shape, *updates.shape):
            return self.emitter.value(x)
        return indexing.scatter(x, indices, updates, combine)

    def _is_empty(self, shape: Shape) -> bool:
        return 0 in self._dimensions.checked(shape)

    # Run-time decisions

    def item(self, x: Tensor) -> Dim:
        low, high = (0, 1) if x.dtype == BOOL else (sizes.INT64_MIN, sizes.INT64_MAX)
        return self.emitter.items.symbol(x, low, high)

    def assertion(self, condition: Dim, message: str) -> None:
        if self._dimensions.follows(condition):
            self._dimensions.require(condition, self.emitter.place, message)
        else:
            self._unchecked[self.emitter.place, message] = None

    def branch(self, condition: Dim, then: Branch, otherwise: Branch) -> list[Tensor]:
        with self._dimensions.unless(0):  # If it is refused, the checks of both branches go.
            return control.branch(self, condition, then, otherwise)

    def loop(
        self,
        count: Dim,
        initial: Sequence[Tensor],
        body: LoopBody,
        loop_condition: Tensor | None = None,
    ) -> list[Tensor]:
        goes_on = self.constant(True, BOOL) if loop_condition is None else loop_condition
        return control.loop(count, initial, body, goes_on)
