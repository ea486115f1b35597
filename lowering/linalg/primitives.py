"""The primitives that compute and move elements, with the axes in the order given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from onnx_ir import DataType

from lowering.common.dtypes import BOOL, FLOAT, LOW_PRECISION, neutral
from lowering.core import sizes
from lowering.core.builder import Handle, Window
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.fallbacks import functions
from lowering.fallbacks.rounding import LastBit, unfused
from lowering.linalg import scalar
from lowering.linalg.body import Body, Scalar
from lowering.linalg.contractions import Contractions
from lowering.linalg.control import Control
from lowering.linalg.emitter import Emitter
from lowering.linalg.values import Fused, Values
from lowering.mlir.bindings import Value
from lowering.mlir.module import element_name, integer_array

# These cost less to compute again than to store and load.
_CHEAP = frozenset(
    "abs add and bitcast cast eq le lt max min mul ne neg not or select shl shr sub xor".split()  # noqa: SIM905
)
# Bufferizing takes cubic time in the insertions into one tensor, so more are joined in groups.
_MOST_PARTS = 48


class Primitives:
    """A method that has the name of one of `Builder` does as that says."""

    def __init__(
        self, emitter: Emitter, values: Values, control: Control, last_bit: LastBit
    ) -> None:
        self._emitter = emitter
        self._values = values
        self._control = control
        self._last_bit = last_bit
        self._contractions = Contractions(emitter, values)

    def renewed(self, x: Tensor) -> Tensor:
        """Returns a node's result as its readers get it, now that it may have been emitted."""
        return x

    # Arithmetic

    def elementwise(
        self, name: str, operands: Sequence[Tensor], dtype: DataType, shape: Shape
    ) -> Handle:
        if (
            dtype == BOOL and operands[0].dtype in LOW_PRECISION
        ):  # Compare the values, not the bytes.
            operands = [x.cast(FLOAT) for x in operands]
        if functions.is_unsafe(name, dtype):
            with self._last_bit.formula():
                return self._handle(functions.written_out(name, operands), shape)
        if self._last_bit.forbids_fusing(name, dtype):
            with self._last_bit.formula():
                return self._handle(unfused(operands[0] * operands[1]), shape)

        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            given = [self._values.read_broadcast(body, x, at, shape) for x in operands]
            if name == "select":
                return body.op("arith.select", element_name(dtype), *given)
            if name == "bitcast":
                return scalar.bitcast(body, given[0], operands[0].dtype, dtype)
            if name == "cast":
                return scalar.cast(body, given[0], operands[0].dtype, dtype)
            return scalar.apply(body, name, operands[0].dtype, given)

        for x in operands:
            if sizes.product(x.shape) != sizes.product(shape):
                self._before_broadcast(x, shape)
        return self._values.fuse(element, operands, is_costly=name not in _CHEAP)

    def reduce(self, combine: str, x: Tensor, axes: Sequence[int], shape: Shape) -> Handle:
        emitter, body = self._emitter, self._values.body()
        self._values.emit_if_costly(x)
        output = emitter.filled(emitter.literal(neutral(combine, x.dtype), x.dtype), x.dtype, shape)
        if 0 in x.shape:
            return output
        total = Scalar(emitter.type(element_name(x.dtype)))
        element = self._values.read(body, x, body.loops(x.rank))
        result = self._combined(body, combine, x.dtype, total, element)
        return body.generic(result, x.shape, output, axes, total)

    def _combined(
        self, body: Body, combine: str, dtype: DataType, total: Scalar, element: Scalar
    ) -> Scalar:
        return scalar.apply(body, combine, dtype, [total, element])

    def matmul(self, a: Tensor, b: Tensor, shape: Shape) -> Handle:
        return self._contractions.matmul(a, b, shape)

    def filters(self, x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
        return weights

    def convolve(
        self, x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None = None
    ) -> Tensor:
        if (y := self._contractions.convolve(x, weights, window, groups)) is None:
            return x.builder.convolve_by_windows(x, weights, window, groups, bias)
        return y if bias is None else y + bias.along(1, y.rank)

    # Layout

    def broadcast(self, x: Tensor, shape: Shape) -> Handle:
        self._before_broadcast(x, shape)
        return self._handle(x, shape)

    def _before_broadcast(self, x: Tensor, shape: Shape) -> None:
        self._values.emit_if_costly(x)

    def _handle(self, x: Tensor, shape: Shape) -> Handle:
        """For the elements of `x`, broadcast to `shape`."""
        return self._values.fuse(
            lambda body, at: self._values.read_broadcast(body, x, at, shape), [x]
        )

    def reshape(self, x: Tensor, shape: Shape) -> Handle:
        def whole() -> Value:
            return self._values.reshaped(x, shape)

        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            kept = (index for index, dim in zip(at, shape, strict=True) if dim != 1)
            return self._values.read(
                body, x, [body.index(0) if d == 1 else next(kept) for d in x.shape]
            )

        if [dim for dim in x.shape if dim != 1] != [dim for dim in shape if dim != 1]:
            return whole()
        return self._values.fuse(element, [x], None if self._values.pending(x) else whole)

    def transpose(self, x: Tensor, order: Sequence[int], shape: Shape) -> Handle:
        return self._transposed(x, order, shape)

    def _transposed(self, x: Tensor, order: Sequence[int], shape: Shape) -> Fused:
        def whole() -> Value:
            return self._emitter.structured(
                "linalg.transpose",
                [self._values.value(x)],
                self._emitter.empty(x.dtype, shape),
                lambda given: given[0],
                permutation=integer_array(order),
            )

        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            return self._values.read(body, x, [at[order.index(axis)] for axis in range(x.rank)])

        return self._values.fuse(element, [x], None if self._values.pending(x) else whole)

    def slice(self, x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> Handle:
        emitter = self._emitter
        if 0 in (*shape, *x.shape):
            return emitter.empty(x.dtype, shape)
        result, source = emitter.tensor_type(x.dtype, shape), self._values.value(x)
        return emitter.slicing("tensor.extract_slice", result, [source], starts, shape, steps)

    def concat(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Handle:
        if len(parts) > _MOST_PARTS:
            groups = [parts[i : i + _MOST_PARTS] for i in range(0, len(parts), _MOST_PARTS)]
            return self.concat([self._joined(each, axis, shape) for each in groups], axis, shape)
        return self._inserted(parts, axis, shape)

    def _inserted(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Value:
        values = [self._values.value(part) for part in parts]
        whole = self._emitter.empty(parts[0].dtype, shape)
        starts: list[Dim] = [0] * len(shape)
        for part, value in zip(parts, values, strict=True):
            if 0 not in (*shape, *part.shape):
                whole = self._emitter.insert(value, whole, starts, part.shape)
            starts[axis] += part.shape[axis]
        return whole

    def _joined(self, parts: Sequence[Tensor], axis: int, whole: Shape) -> Tensor:
        shape = (*whole[:axis], sizes.total(x.shape[axis] for x in parts), *whole[axis + 1 :])
        return Tensor(parts[0].builder, parts[0].dtype, shape, self._inserted(parts, axis, shape))

    def pad(self, x: Tensor, before: Shape, after: Shape, fill: Tensor, shape: Shape) -> Handle:
        emitter, element = self._emitter, self._values.element(fill)
        if 0 in x.shape:
            return emitter.filled(element, x.dtype, shape)
        (static_low, low), (static_high, high) = emitter.mixed(before), emitter.mixed(after)
        attributes = {
            "static_low": static_low,
            "static_high": static_high,
            "operandSegmentSizes": integer_array([1, len(low), len(high)], 32),
        }
        operands = [self._values.value(x), *low, *high]
        op = emitter.create(
            "tensor.pad", [emitter.tensor_type(x.dtype, shape)], operands, attributes, 1
        )
        with emitter.inside(emitter.block(op, [emitter.index_type] * x.rank)):
            emitter.create("tensor.yield", operands=[element])
        return op.result

    def blocks(self, x: Tensor, axis: int, size: Dim) -> Tensor | None:
        """Nothing is copied to pad it or to reshape it. Returns None where a reshape is free."""
        length = x.shape[axis]
        count = sizes.ceil_divide(length, size)
        if not isinstance(size, int) or count * size != length:
            places = x.builder.arange(count).unsqueeze([1]) * size + x.builder.arange(size)
            elements = x.take(axis, places.minimum(length - 1))
            return (places < length).along(axis, elements.rank).where(elements, 0)
        self._values.emit_if_costly(x)
        if not self._values.pending(x):
            return None

        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            place = strided(body, at[axis], size, at[axis + 1], 1)
            return self._values.read(body, x, [*at[:axis], place, *at[axis + 2 :]])

        shape = (*x.shape[:axis], count, size, *x.shape[axis + 1 :])
        return Tensor(x.builder, x.dtype, shape, self._values.fuse(element, [x]))

    def windows(self, x: Tensor, window: Window) -> Tensor:
        return self._windows(x, window, first_axis=2)

    def _windows(self, x: Tensor, window: Window, first_axis: int) -> Tensor:
        """The spatial axes start at `first_axis`."""
        end, read = first_axis + len(window.kernel), self._image_reader(x)

        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            steps = zip(
                at[first_axis:end], window.strides, at[x.rank :], window.dilations, strict=True
            )
            spatial = [strided(body, *each) for each in steps]
            return read(body, [*at[:first_axis], *spatial, *at[end : x.rank]])

        shape = (*x.shape[:first_axis], *window.positions, *x.shape[end:], *window.kernel)
        return Tensor(x.builder, x.dtype, shape, self._values.fuse(element, []))

    def _image_reader(self, x: Tensor) -> Callable[[Body, Sequence[Scalar]], Scalar]:
        """Returns what gives the elements of `x`, which windows read many times each."""
        source = self._values.value(x)
        return lambda body, at: body.load(source, x.dtype, at)

    def gather(self, x: Tensor, indices: Mapping[int, Tensor], shape: Shape) -> Handle:
        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            place = [
                _as_index(body, self._values.read_broadcast(body, indices[axis], at, shape))
                if axis in indices
                else body.before_broadcast(at[axis], x.shape[axis], shape[axis])
                for axis in range(x.rank)
            ]
            return self._values.read(body, x, place)

        self._values.emit_if_costly(x)
        return self._values.fuse(element, [x, *indices.values()])

    def scatter(
        self, x: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: str
    ) -> Handle:
        emitter = self._emitter

        def step(position: list[Value], tensor: Value) -> Value:
            body = self._values.body()
            at = [body.outside(index) for index in position]
            place = [_as_index(body, self._values.read(body, index, at)) for index in indices]
            element = self._values.read(body, updates, at)
            if combine != "none":
                element = scalar.apply(
                    body, combine, x.dtype, [body.extract(tensor, x.dtype, place), element]
                )
            # Not tensor.insert, which IREE miscompiles outside a linalg op.
            new, *starts = body.inline_all([element, *place])
            origin, ones = [emitter.symbol(start) for start in starts], (1,) * x.rank
            cell = emitter.slicing(
                "tensor.extract_slice", emitter.tensor_type(x.dtype, ones), [tensor], origin, ones
            )
            return emitter.insert(
                emitter.structured("linalg.fill", [new], cell, lambda given: given[0]),
                tensor,
                origin,
                ones,
            )

        if 0 in updates.shape:
            return self._values.value(x)
        return self._control.nest(updates.shape, self._values.value(x), step)


def _as_index(body: Body, integer: Scalar) -> Scalar:
    return body.op("arith.index_cast", "index", integer)


def strided(body: Body, position: Scalar, stride: int, offset: Scalar, dilation: int) -> Scalar:
    terms = [
        body.op("arith.muli", "index", index, body.index(step))
        for index, step in ((position, stride), (offset, dilation))
    ]
    # IREE crashes on a map that adds three loops, as a block of a window would.
    is_affine = position.affine.isalnum() and offset.affine.isalnum()
    affine = f"({position.affine}) * {stride} + ({offset.affine}) * {dilation}" if is_affine else ""
    return body.op("arith.addi", "index", *terms, affine=affine)
