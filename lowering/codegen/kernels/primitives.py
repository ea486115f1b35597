"""The primitives that stay fused for longer than plain linalg's, and reductions that vectorize."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from lowering.codegen.kernels.body import KernelBody
from lowering.codegen.kernels.deferred import Product, RowReduction
from lowering.codegen.kernels.values import KernelValues, keeps_rows
from lowering.common.dtypes import BOOL, FLOAT, FLOATS, INT32, UINT8
from lowering.core import sizes
from lowering.core.builder import Handle
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.linalg import scalar
from lowering.linalg.body import Body, Scalar
from lowering.linalg.channels_last import ChannelsLast, Permuted, as_stored
from lowering.linalg.primitives import Primitives
from lowering.linalg.values import Fused
from lowering.mlir.bindings import Value
from lowering.mlir.module import element_name

# Up to so many terms are written out: those of a window, or of the last axis.
_MAX_TAPS, _MAX_NEIGHBOURS = 49, 4
_LESS_UNSIGNED = "6 : i64"


@dataclass(eq=False, slots=True)
class Padded(Fused):
    """Reads its source as it is, with a choice that is the same along the last axis."""


class _Fusing(Primitives):
    """With the axes in the order in which they are stored."""

    _values: KernelValues

    # Arithmetic

    def elementwise(
        self, name: str, operands: Sequence[Tensor], dtype: DataType, shape: Shape
    ) -> Handle:
        # A kernel computes one product. The others keep what is fused onto them so far.
        products = [self._values.product_in(x) for x in operands]
        last = next(filter(None, reversed(products)), None)
        for x, product in zip(operands, products, strict=True):
            if product and product is not last:
                x.builder.commit(x)
        return super().elementwise(name, operands, dtype, shape)

    def _before_broadcast(self, x: Tensor, shape: Shape) -> None:
        """Attention's scores wait even so, unless they are sure to be repeated."""
        pairs = zip(reversed(x.shape), reversed(shape), strict=False)
        may_stay = x.rank == len(shape) and all(own != 1 or wanted == 1 for own, wanted in pairs)
        is_reduced = bool(self._values.deferred(x, RowReduction)) and x.shape[-1:] == (1,)
        if not (is_reduced or (may_stay and self._values.scores_in(x))):
            super()._before_broadcast(x, shape)

    def is_row_reduction(self, x: Tensor, axes: Sequence[int]) -> bool:
        return list(axes) == [x.rank - 1] and self._values.scores_in(x) is not None

    def reduce(self, combine: str, x: Tensor, axes: Sequence[int], shape: Shape) -> Handle:
        values, has_ranks = self._values, x.dtype in (BOOL, FLOAT) and combine in ("max", "min")

        def by_itself() -> Tensor:
            values.emit_if_costly(x)
            if is_deferred and combine == "add":
                return x.sum(axes)  # In blocks, now that no kernel keeps it accurate.
            return Tensor(
                x.builder, terms.dtype, shape, Primitives.reduce(self, combine, terms, axes, shape)
            )

        if not (is_deferred := self.is_row_reduction(x, axes)):
            values.emit_if_costly(x)
            if written_out := self._written_out(combine, x, axes):
                return written_out
        terms = _ranks(x, combine) if has_ranks else x
        y = values.row_reduction(combine, terms, shape, by_itself) if is_deferred else by_itself()
        return (_from_ranks(y, combine) if has_ranks else y).handle

    def _combined(
        self, body: Body, combine: str, dtype: DataType, total: Scalar, element: Scalar
    ) -> Scalar:
        assert isinstance(body, KernelBody)
        return body.combined(combine, dtype, total, element)

    def _written_out(self, combine: str, x: Tensor, axes: Sequence[int]) -> Fused | None:
        """Returns a short reduction as an expression, which leaves the vectors to another axis."""
        extents = [extent for axis in axes if isinstance(extent := x.shape[axis], int)]
        has_rows = len(axes) < x.rank and (x.rank - 1 not in axes or len(axes) > 1)
        limit = _MAX_TAPS if has_rows else _MAX_NEIGHBOURS
        if len(extents) < len(axes) or not 0 < math.prod(extents) <= limit:
            return None

        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            def term(places: Sequence[int]) -> Scalar:
                assert isinstance(body, KernelBody)
                kept, reduced = iter(at), map(body.unmapped, places)
                indices = [next(reduced if axis in axes else kept) for axis in range(x.rank)]
                return self._values.read(body, x, indices)

            terms = [*map(term, itertools.product(*map(range, extents)))]
            if combine == "add" and x.dtype in FLOATS:  # As in a loop, no sum is -0.
                terms.insert(0, body.literal(0, x.dtype))
            return functools.reduce(
                lambda a, b: scalar.apply(body, combine, x.dtype, [a, b]), terms
            )

        return self._values.fuse(element, [x], is_costly=True)

    # Layout

    def reshape(self, x: Tensor, shape: Shape) -> Handle:
        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            assert isinstance(body, KernelBody)
            return self._values.read(body, x, body.indices.regrouped(at, shape, x.shape))

        is_same = [d for d in x.shape if d != 1] == [d for d in shape if d != 1]
        if is_same or not self._values.pending(x):
            return super().reshape(x, shape)
        if isinstance(x.handle, Permuted) or not keeps_rows(x.shape, shape) or 0 in shape:
            x.builder.commit(x)
            return super().reshape(x, shape)
        return self._values.fuse(element, [x])

    def transpose(self, x: Tensor, order: Sequence[int], shape: Shape) -> Handle:
        self._values.emit_if_costly(x)
        return super().transpose(x, order, shape)

    def _inserted(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Value:
        """A part that is still to be computed is computed in its place."""
        emitter, values, dtype = self._emitter, self._values, parts[0].dtype
        for part in parts:
            if values.deferred(part, Product):
                part.builder.commit(part)
        whole, starts = emitter.empty(dtype, shape), list[Dim]([0] * len(shape))
        for part in parts:
            if 0 not in (*shape, *part.shape):
                kind = emitter.tensor_type(dtype, part.shape)
                room = emitter.slicing("tensor.extract_slice", kind, [whole], starts, part.shape)
                whole = emitter.insert(values.written(part, room), whole, starts, part.shape)
            starts[axis] += part.shape[axis]
        return whole

    def pad(self, x: Tensor, before: Shape, after: Shape, fill: Tensor, shape: Shape) -> Handle:
        axes = [axis for axis in range(x.rank) if (before[axis], after[axis]) != (0, 0)]
        whole = functools.partial(super().pad, x, before, after, fill, shape)
        if x.rank - 1 in axes or any(sizes.less(0, x.shape[axis]) != 1 for axis in axes):
            return whole()
        read, filling = self._image_reader(x), self._values.element(fill)

        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            place, checks = list(at), []
            for axis in axes:
                index = body.op("arith.subi", "index", at[axis], body.index(before[axis]))
                size = body.index(x.shape[axis])
                checks.append(body.op("arith.cmpi", "i1", index, size, predicate=_LESS_UNSIGNED))
                place[axis] = body.op("arith.select", "index", checks[-1], index, body.index(0))
            is_inside = functools.reduce(lambda a, b: body.op("arith.andi", "i1", a, b), checks)
            choices = read(body, place), body.outside(filling)
            return body.op("arith.select", element_name(x.dtype), is_inside, *choices)

        return Padded(element, None, self._values.fuse(element, [x]).depth, False)

    def _image_reader(self, x: Tensor) -> Callable[[Body, Sequence[Scalar]], Scalar]:
        if not isinstance(x.handle, Padded):
            self._values.value(x)
        return lambda body, at: self._values.read(body, x, at)


class KernelPrimitives(ChannelsLast, _Fusing):
    """`ChannelsLast` finds the stored order, and then `_Fusing` works in it."""

    def sums_accurately(self, x: Tensor, axes: Sequence[int]) -> bool:
        if not isinstance(x.handle, Permuted) and self.is_row_reduction(x, axes):
            return True
        self._values.emit_if_costly(as_stored(x))  # Or each branch of a long sum would do so.
        return False


_MAGNITUDE, _INFINITY = 2**31 - 1, 0x7F800000


def _ranks(x: Tensor, combine: str) -> Tensor:
    """Returns integers in the order of the floats, among which a NaN wins.

    Comparing those takes one instruction, where a maximum that keeps NaN takes several in a row.
    Bools become bytes, since LLVM does not vectorize a reduction of bits.
    """
    if x.dtype == BOOL:
        return x.cast(UINT8)
    ranks = _flipped(x.bitcast(INT32))
    # Not a constant for NaN, which LLVM would pull out of the comparison, and then not vectorize.
    is_losing_nan = ranks < ~_INFINITY if combine == "max" else ranks > _INFINITY
    return is_losing_nan.where(~ranks, ranks)


def _from_ranks(ranks: Tensor, combine: str) -> Tensor:
    """A reduction of nothing gives the last integer, which stands for an infinity here."""
    if ranks.dtype == UINT8:
        return ranks.ne(0)
    ranks = ranks.maximum(~_INFINITY) if combine == "max" else ranks.minimum(_INFINITY)
    return _flipped(ranks).bitcast(FLOAT)


def _flipped(bits: Tensor) -> Tensor:
    return bits ^ ((bits >> 31) & _MAGNITUDE)
