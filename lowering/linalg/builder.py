"""The builder of linalg."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL
from lowering.core import sizes
from lowering.core.builder import Branch, Builder, Handle, LoopBody, Window
from lowering.core.constant import Constant
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.core.weights import Weights
from lowering.fallbacks.rounding import LastBit
from lowering.linalg import bounded
from lowering.linalg.channels_last import ChannelsLast, as_stored
from lowering.linalg.control import Control
from lowering.linalg.emitter import Emitter
from lowering.linalg.folds import Folds
from lowering.linalg.marks import Marker, Marks
from lowering.linalg.placed_control import PlacedControl
from lowering.linalg.primitives import Primitives
from lowering.linalg.spans import Spans
from lowering.linalg.values import Fused, Values
from lowering.mlir import walk
from lowering.mlir.bindings import Module, Value, run_passes
from lowering.mlir.module import main_function

_MAY_BE_VIEWS = (
    "tensor.extract_slice",
    "tensor.expand_shape",
    "tensor.collapse_shape",
    "tensor.cast",
    "scf.",
)


class LinalgBuilder(Builder):
    """With `marks`, the module is one whose buffers can be placed.

    With `channels_last`, images keep their channels last from one convolution to the next.
    """

    gathers_to_broadcast = True

    def __init__(
        self, weights: Weights, marks: Marks | None = None, *, channels_last: bool = False
    ) -> None:
        self.unrolls_blocks = self._has_channels_last = channels_last
        self._emitter = emitter = Emitter(weights)
        self._values = values = self._new_values()
        self._marks = marks
        self._marker = Marker(marks, emitter, values) if marks else None
        self._control = (PlacedControl if marks else Control)(self, emitter, values)
        self._spans = Spans(emitter.scopes)
        self._folds = Folds(weights, marks.values if marks else ())
        self._last_bit = LastBit()
        self._primitives = self._new_primitives()

    def _new_values(self) -> Values:
        return Values(self._emitter)

    def _new_primitives(self) -> Primitives:
        parts = self._emitter, self._values, self._control, self._last_bit
        if self._has_channels_last:
            return ChannelsLast(*parts, self._folds)
        return Primitives(*parts)

    # The function

    def enter(self, node: ir.Node) -> None:
        if self._marker:  # In a placed module, every product is rounded before it is added to.
            self._marker.enter(node)
        else:
            self._last_bit.enter(node)

    def at(self, name: str) -> str:
        return self._emitter.at(name)

    def begin(self, inputs: Sequence[ir.Value]) -> list[Tensor]:
        emitter, declared = self._emitter, [self.declared(value) for value in inputs]
        unknown = sizes.symbol(-1)
        types = [
            emitter.tensor_type(t, [unknown if d is None else d for d in s]) for t, s in declared
        ]
        arguments = emitter.open_function(inputs, types)
        if self._marks:
            shapes = bounded.input_shapes(emitter, inputs, arguments, self._marks.sizes)
        else:
            shapes = [*map(emitter.measured, arguments, (dims for _, dims in declared))]
        tensors = [
            Tensor(self, dtype, shape, argument)
            for argument, shape, (dtype, _) in zip(arguments, shapes, declared, strict=True)
        ]
        for value, x in zip(inputs, tensors, strict=True):
            if self._marks and (stated := self._marks.elements.get(str(value.name))):
                self._spans.state(x, stated)
        return [self._marked(value.name, x) for value, x in zip(inputs, tensors, strict=True)]

    def bind(self, value: ir.Value, x: Tensor) -> Tensor:
        if self._marker:
            bounded.require_bounded(x.shape)
        if not self._stays_fused(value, x):
            self.commit(x)
        x = self._marked(value.name, self._primitives.renewed(x))
        if isinstance(x.handle, Constant) and self._marker and self._marker.is_pinned(value.name):
            return Tensor(self, x.dtype, x.shape, self._values.value(x))  # Fold no further.
        return x

    def _stays_fused(self, value: ir.Value, x: Tensor) -> bool:
        """Whether a node's result is left for its readers to compute."""
        return False

    def _marked(self, name: str | None, x: Tensor) -> Tensor:
        if self._marker:
            self._marker.mark(name, as_stored(x))
        return x

    def finish(self, outputs: Sequence[ir.Value], results: Sequence[Tensor]) -> Module:
        values = []
        for output, x in zip(outputs, results, strict=True):
            self.at(output.name or "")
            wanted = self._emitter.tensor_type(x.dtype, self.declared_shape(output, x))
            values.append(self._emitter.as_type(self._contiguous(x), wanted))
        self.at("main")
        module = self._emitter.close_function(outputs, [x.dtype for x in results], values)
        if not self._marker and _carries_dynamic_shapes(module):
            run_passes(module, ["scf-for-to-while"])
        return module

    def _contiguous(self, x: Tensor) -> Value:
        """Bufferization takes a view of dynamic size for contiguous, and returns it as such."""
        value = self._values.value(x)
        is_computed = isinstance(x.handle, Fused) and not x.handle.whole
        if is_computed or all(isinstance(dim, int) for dim in x.shape):
            return value
        # Asked last, as the answer imports the dialect's Python classes.
        if not getattr(value.owner, "name", "").startswith(_MAY_BE_VIEWS):
            return value
        view = Tensor(self, x.dtype, x.shape, value)
        return self._values.written(view, self._emitter.empty(x.dtype, x.shape))

    def commit(self, x: Tensor) -> None:
        if isinstance((stored := as_stored(x)).handle, Fused):
            self._values.value(stored)

    # Sources

    def stored(self, tensor: ir.TensorProtocol) -> Tensor:
        return self._marked(tensor.name, super().stored(tensor))

    def iota(self, count: Dim) -> Handle:
        handle = self._values.fuse(lambda body, at: body.op("arith.index_cast", "i64", at[0]), [])
        return self._spans.iota(handle, count)

    # Arithmetic

    def elementwise(
        self, name: str, operands: Sequence[Tensor], dtype: DataType, shape: Shape
    ) -> Handle:
        handle = self._primitives.elementwise(name, operands, dtype, shape)
        return self._spans.elementwise(handle, name, operands, dtype)

    def reduce(self, combine: str, x: Tensor, axes: Sequence[int], shape: Shape) -> Handle:
        handle = self._primitives.reduce(combine, x, axes, shape)
        return self._spans.reduce(handle, combine, x, axes)

    def matmul(self, a: Tensor, b: Tensor, shape: Shape) -> Handle:
        return self._primitives.matmul(a, b, shape)

    def filters(self, x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
        return self._primitives.filters(x, weights, window, groups)

    def convolve(
        self, x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None = None
    ) -> Tensor:
        return self._primitives.convolve(x, weights, window, groups, bias)

    # Layout

    def broadcast(self, x: Tensor, shape: Shape) -> Handle:
        return self._spans.moved(self._primitives.broadcast(x, shape), x)

    def reshape(self, x: Tensor, shape: Shape) -> Handle:
        return self._spans.moved(self._primitives.reshape(x, shape), x)

    def transpose(self, x: Tensor, order: Sequence[int], shape: Shape) -> Handle:
        return self._spans.moved(self._primitives.transpose(x, order, shape), x)

    def slice(self, x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> Handle:
        handle = self._primitives.slice(x, starts, steps, shape)
        return self._spans.slice(handle, x, starts[0], steps[0], shape)

    def concat(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Handle:
        handle = self._primitives.concat(parts, axis, shape)
        return self._spans.concat(handle, parts, shape)

    def pad(self, x: Tensor, before: Shape, after: Shape, fill: Tensor, shape: Shape) -> Handle:
        return self._primitives.pad(x, before, after, fill, shape)

    def blocks(self, x: Tensor, axis: int, size: Dim) -> Tensor:
        fused = self._primitives.blocks(x, axis, size)
        return super().blocks(x, axis, size) if fused is None else fused

    def windows(self, x: Tensor, window: Window) -> Tensor:
        return self._primitives.windows(x, window)

    def gather(self, x: Tensor, indices: Mapping[int, Tensor], shape: Shape) -> Handle:
        return self._spans.moved(self._primitives.gather(x, indices, shape), x)

    def scatter(
        self, x: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: str
    ) -> Handle:
        """Its loops compute outside any linalg op, so a pinned one is given its operands here."""
        marker = self._marker
        if not marker or not marker.space or 0 in updates.shape:
            return self._primitives.scatter(x, indices, updates, combine)
        x, updates, *indices = (
            marker.copied(each, marker.space) for each in (x, updates, *indices)
        )
        result = self._primitives.scatter(x, indices, updates, combine)
        return marker.copied(Tensor(self, x.dtype, x.shape, result), 0).handle

    # Run-time decisions

    def opaque(self, dim: int) -> Dim:
        return dim if self._marks else self._emitter.symbol(self._emitter.index(dim))

    def item(self, x: Tensor) -> Dim:
        emitter, element = self._emitter, self._values.element(x)
        if x.dtype == BOOL:
            return emitter.flag(element)
        index = emitter.op("arith.index_cast", emitter.index_type, element)
        size = emitter.symbol(index, sizes.INT64_MIN)
        if not self._marks:
            return size
        low, high = self._spans.ends(x)
        within = low if low == high else sizes.clamp(size, low, high)
        self.require(sizes.equal(within, size), f"a value is not within {low}:{high}")
        return within

    def assertion(self, condition: Dim, message: str) -> None:
        self._emitter.assertion(condition, message)

    def branch(self, condition: Dim, then: Branch, otherwise: Branch) -> list[Tensor]:
        if not (marker := self._marker):
            return self._control.branch(condition, then, otherwise)
        marker.count_region()
        return self._control.branch(
            condition, lambda: marker.untangled(then()), lambda: marker.untangled(otherwise())
        )

    def loop(
        self,
        count: Dim,
        initial: Sequence[Tensor],
        body: LoopBody,
        loop_condition: Tensor | None = None,
    ) -> list[Tensor]:
        if self._marker:
            self._marker.count_region()
            initial = self._marker.untangled(initial)
        return self._control.loop(count, initial, body, loop_condition)


def _carries_dynamic_shapes(module: Module) -> bool:
    """Whether an `scf.for` does. IREE loses such sizes in nested ones, but not in `scf.while`."""
    ops = walk.nested(main_function(module).regions[0].blocks[0])
    return any(
        not y.type.has_static_shape for op in ops if op.name == "scf.for" for y in op.results
    )
