"""How a `Tensor` exists in linalg: as an MLIR value, or as a fused elementwise expression.

Elementwise primitives, broadcasts and gathers only extend the expression. So a rule of many steps
comes out as one `linalg.generic`, with its broadcasts in the indexing maps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from lowering.common.dtypes import BOOL, INT64, UINT8, Array
from lowering.core import sizes
from lowering.core.constant import Constant
from lowering.core.scopes import Scoped
from lowering.core.sizes import Shape
from lowering.core.tensor import Tensor
from lowering.linalg import scalar
from lowering.linalg.body import Body, Scalar
from lowering.linalg.emitter import Emitter
from lowering.linalg.reshape import Reshapes
from lowering.mlir.bindings import Value
from lowering.mlir.module import element_name

# Reading a fused expression recurses, and a longer one would be unpleasant to read besides.
MAX_DEPTH = 64


@dataclass(eq=False, slots=True)
class Fused:
    """`element` gives the scalar at some indices. `whole` may know a better op than a generic."""

    element: Callable[[Body, Sequence[Scalar]], Scalar]
    whole: Callable[[], Value] | None
    depth: int
    is_costly: bool
    # The fused expressions that it reads.
    sources: Sequence[Fused] = field(default=(), kw_only=True)


class Values:
    """Makes fused expressions, reads elements, and emits tensors as MLIR values."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._reshapes = Reshapes(emitter)
        self._emitted = Scoped[Tensor | Fused | Constant, Value](emitter.scopes)

    def fuse(
        self,
        element: Callable[[Body, Sequence[Scalar]], Scalar],
        sources: Sequence[Tensor],
        whole: Callable[[], Value] | None = None,
        *,
        is_costly: bool = False,
    ) -> Fused:
        for source in sources:
            if (fused := self.pending(source)) and fused.depth >= MAX_DEPTH:
                self.value(source)
        pending = [fused for source in sources if (fused := self.pending(source))]
        depth = 1 + max((fused.depth for fused in pending), default=0)
        is_costly = is_costly or any(fused.is_costly for fused in pending)
        return Fused(element, whole, depth, is_costly, sources=pending)

    def body(self) -> Body:
        return Body(self._emitter)

    def pending(self, x: Tensor) -> Fused | None:
        """The tensor's fused expression, unless it has been emitted."""
        is_pending = isinstance(x.handle, Fused) and x.handle not in self._emitted
        return x.handle if is_pending else None

    def emit_if_costly(self, x: Tensor) -> None:
        """Call this before reading elements more than once."""
        if (fused := self.pending(x)) and fused.is_costly:
            self.value(x)

    def value(self, x: Tensor) -> Value:
        """The tensor as an MLIR value that can be read from here."""
        if x.handle is not None and not isinstance(x.handle, Fused | Constant):
            return x.handle
        return self._emitted.once(x if x.handle is None else x.handle, lambda: self._emit(x))

    def reshaped(self, x: Tensor, shape: Shape) -> Value:
        """Returns the tensor as an MLIR value of another shape."""
        if 0 in (*x.shape, *shape):
            return self._emitter.empty(x.dtype, shape)
        return self._reshapes.reshape(self.value(x), x.dtype, x.shape, shape)

    def read(self, body: Body, x: Tensor, indices: Sequence[Scalar]) -> Scalar:
        key = (x, *indices)
        if key not in body.reads:
            body.reads[key] = self._read(body, x, indices)
        return body.reads[key]

    def read_broadcast(
        self, body: Body, x: Tensor, indices: Sequence[Scalar], shape: Shape
    ) -> Scalar:
        """The element at `indices` of `x` broadcast to `shape`."""
        skipped = len(shape) - x.rank
        pairs = zip(indices[skipped:], x.shape, shape[skipped:], strict=True)
        return self.read(body, x, [body.before_broadcast(*each) for each in pairs])

    def element(self, x: Tensor) -> Value:
        """The only element of `x`, as a scalar value."""
        body = self.body()
        element = self.read(body, x, [body.index(0)] * x.rank)
        if body.truncates_a_double():  # IREE can do that only in a kernel.
            self.value(x)
            return self.element(x)
        return body.inline(element)

    def _read(self, body: Body, x: Tensor, indices: Sequence[Scalar]) -> Scalar:
        if fused := self.pending(x):
            return fused.element(body, indices)
        if x.known is not None and x.known.size:
            if x.constant is None and x.known.size == 1:
                return self._size(body, x.known.item(), x)
            if x.constant is None and x.rank > 1:
                return self._listed_size(body, x, indices)
            if x.constant is not None and _is_splat(x.constant):
                return body.outside(self._emitter.literal(x.constant.flat[0], x.dtype))
            if x.constant is not None and (axis := _counting_axis(x.constant)) is not None:
                return body.op("arith.index_cast", "i64", indices[axis])
        if x.dtype == BOOL and (x.constant is not None or isinstance(x.handle, Constant)):
            # Stored as bytes, as MLIR versions and IREE disagree on how i1 constants are packed.
            return scalar.cast(body, body.load(self._stored(x), UINT8, indices), UINT8, BOOL)
        return body.load(self.value(x), x.dtype, indices)

    def _size(self, body: Body, dim: sizes.Dim, x: Tensor) -> Scalar:
        if x.dtype == BOOL:
            return body.outside(self._emitter.condition(dim))
        return body.op("arith.index_cast", element_name(x.dtype), body.index(dim))

    def _listed_size(self, body: Body, x: Tensor, indices: Sequence[Scalar]) -> Scalar:
        """From a flat list, since IREE misplaces the elements of any other `from_elements`."""
        place = indices[0]
        for index, size in zip(indices[1:], x.shape[1:], strict=True):
            row = body.op("arith.muli", "index", place, body.index(size))
            place = body.op("arith.addi", "index", row, index)
        return body.extract(self.value(x.reshape([x.size])), x.dtype, [place])

    def written(self, x: Tensor, output: Value) -> Value:
        """Returns `output` with the elements of `x`."""
        body = self.body()
        return body.generic(self.read(body, x, body.loops(x.rank)), x.shape, output)

    def _emit(self, x: Tensor) -> Value:
        emitter, body = self._emitter, self.body()
        if 0 in x.shape:
            return emitter.empty(x.dtype, x.shape)
        if isinstance(x.handle, Fused) and x.handle.whole:
            return x.handle.whole()
        if x.known is not None and x.constant is None and x.rank < 2:
            elements = [body.inline(self._size(body, dim, x)) for dim in x.known.flat]
            return emitter.op(
                "tensor.from_elements", emitter.tensor_type(x.dtype, x.shape), *elements
            )
        is_stored = x.constant is not None or isinstance(x.handle, Constant)
        if is_stored and x.dtype != BOOL:
            return self._stored(x)
        result = self.read(body, x, body.loops(x.rank))
        if result.value is not None:
            return emitter.filled(result.value, x.dtype, x.shape)
        return body.generic(result, x.shape, emitter.empty(x.dtype, x.shape))

    def _stored(self, x: Tensor) -> Value:
        emitter, dtype = self._emitter, UINT8 if x.dtype == BOOL else x.dtype
        if (array := x.constant) is not None:
            key = (element_name(dtype), array.shape, array.tobytes())
            return emitter.constant(key, lambda: emitter.dense(array, dtype))
        return emitter.weight(x.handle, dtype)


def _is_splat(array: Array) -> bool:
    data = array.tobytes()
    return data == data[: array.itemsize] * array.size


def _counting_axis(array: Array) -> int | None:
    """The axis along which the array is 0, 1, 2, ..., if that is all it is."""
    if array.dtype != INT64.numpy() or array.size not in array.shape:
        return None
    is_counting = np.array_equal(array.ravel(), np.arange(array.size))
    return array.shape.index(array.size) if is_counting else None
