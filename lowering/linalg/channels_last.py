"""The primitives, keeping images with their channels last from one convolution to the next.

Compilers vectorize along the channels. Rules still see ONNX's order of axes: a convolution gives a
transpose that is put off, and the primitives here work on what it would transpose.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from onnx_ir import DataType

from lowering.core.builder import Builder, Handle, Window
from lowering.core.orders import inverse
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.fallbacks.rounding import LastBit
from lowering.linalg import convolutions
from lowering.linalg.control import Control
from lowering.linalg.emitter import Emitter
from lowering.linalg.folds import Folds
from lowering.linalg.primitives import Primitives
from lowering.linalg.values import Fused, Values

_Item = TypeVar("_Item")


@dataclass(eq=False, slots=True)
class Permuted(Fused):
    """A tensor that is computed as `stored`, whose axes are its own in this `order`."""

    stored: Tensor
    order: list[int]


def as_stored(x: Tensor) -> Tensor:
    """Returns the tensor that holds the elements of `x`, whose axes may be in another order."""
    return x.handle.stored if isinstance(x.handle, Permuted) else x


class ChannelsLast(Primitives):
    def __init__(
        self, emitter: Emitter, values: Values, control: Control, last_bit: LastBit, folds: Folds
    ) -> None:
        super().__init__(emitter, values, control, last_bit)
        self._folds = folds

    def renewed(self, x: Tensor) -> Tensor:
        """The transpose that is put off costs as much to read as what it transposes does now."""
        if isinstance(x.handle, Permuted):
            return self.restored(x.handle.stored, x.handle.order)
        return x

    # Convolutions

    def filters(self, x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
        """Stored weights are transposed now, and not on every run."""
        order = filter_order(weights.rank)
        folded = self._folds.transpose(weights, order)
        if folded is None or _method(x, weights, window, groups) is None:
            return weights
        stored = Tensor(x.builder, weights.dtype, _ordered(weights.shape, order), folded)
        return self.restored(stored, order)

    def convolve(
        self, x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None = None
    ) -> Tensor:
        if (method := _method(x, weights, window, groups)) is None:
            return super().convolve(x, weights, window, groups, bias)
        order = image_order(x.rank)
        x, weights = in_order(x, order), in_order(weights, filter_order(x.rank))
        y = convolutions.convolve(self._contractions, method, x, weights, window)
        return self.restored(y if bias is None else y + bias, order)

    # The primitives that keep the order

    def elementwise(
        self, name: str, operands: Sequence[Tensor], dtype: DataType, shape: Shape
    ) -> Handle:
        if (order := _order_of([x for x in operands if x.shape == shape])) is None:
            return super().elementwise(name, operands, dtype, shape)
        stored = [in_order(x.along(len(shape) - x.rank, len(shape)), order) for x in operands]
        handle = super().elementwise(name, stored, dtype, _ordered(shape, order))
        return self._permuted(operands[0].builder, dtype, shape, order, handle)

    def reduce(self, combine: str, x: Tensor, axes: Sequence[int], shape: Shape) -> Handle:
        if (order := _order_of([x])) is None:
            return super().reduce(combine, x, axes, shape)
        kept = [axis for axis in order if axis not in axes]
        left = [sorted(kept).index(axis) for axis in kept]
        reduced = sorted(map(order.index, axes))
        handle = super().reduce(combine, x.handle.stored, reduced, _ordered(shape, left))
        return self._permuted(x.builder, x.dtype, shape, left, handle)

    def transpose(self, x: Tensor, order: Sequence[int], shape: Shape) -> Handle:
        if isinstance(x.handle, Permuted):
            composed = [order.index(axis) for axis in x.handle.order]
            return self.restored(x.handle.stored, composed).handle
        if x.rank > 3 and inverse(order) == image_order(x.rank):
            # As a model from TensorFlow has before each convolution.
            return self.restored(x, inverse(order)).handle
        return super().transpose(x, order, shape)

    def slice(self, x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> Handle:
        if (order := _order_of([x])) is None:
            return super().slice(x, starts, steps, shape)
        handle = super().slice(
            x.handle.stored, _ordered(starts, order), _ordered(steps, order), _ordered(shape, order)
        )
        return self._permuted(x.builder, x.dtype, shape, order, handle)

    def concat(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Handle:
        if (order := _order_of(parts)) is None:
            return super().concat(parts, axis, shape)
        stored = [in_order(part, order) for part in parts]
        handle = super().concat(stored, order.index(axis), _ordered(shape, order))
        return self._permuted(parts[0].builder, parts[0].dtype, shape, order, handle)

    def pad(self, x: Tensor, before: Shape, after: Shape, fill: Tensor, shape: Shape) -> Handle:
        if (order := _order_of([x])) is None:
            return super().pad(x, before, after, fill, shape)
        low, high = _ordered(before, order), _ordered(after, order)
        handle = super().pad(x.handle.stored, low, high, fill, _ordered(shape, order))
        return self._permuted(x.builder, x.dtype, shape, order, handle)

    def windows(self, x: Tensor, window: Window) -> Tensor:
        if _order_of([x]) != (order := image_order(x.rank)):
            return super().windows(x, window)
        patches = self._windows(x.handle.stored, window, first_axis=1)
        return self.restored(patches, [*order, *range(x.rank, patches.rank)])

    def gather(self, x: Tensor, indices: Mapping[int, Tensor], shape: Shape) -> Handle:
        if (order := _order_of([x])) is None:
            return super().gather(x, indices, shape)
        stored = {order.index(axis): in_order(index, order) for axis, index in indices.items()}
        handle = super().gather(x.handle.stored, stored, _ordered(shape, order))
        return self._permuted(x.builder, x.dtype, shape, order, handle)

    def _permuted(
        self, builder: Builder, dtype: DataType, shape: Shape, order: list[int], stored: Handle
    ) -> Handle:
        return self.restored(Tensor(builder, dtype, _ordered(shape, order), stored), order).handle

    def restored(self, stored: Tensor, order: list[int]) -> Tensor:
        """The tensor whose axes `stored` has in this order."""
        if order == sorted(order):
            return stored
        back = inverse(order)
        shape = _ordered(stored.shape, back)
        plain = self._transposed(stored, back, shape)
        fields = plain.element, plain.whole, plain.depth, plain.is_costly
        handle = Permuted(*fields, stored, order, sources=plain.sources)
        return Tensor(stored.builder, stored.dtype, shape, handle)


def _order_of(tensors: Sequence[Tensor]) -> list[int] | None:
    return next((x.handle.order for x in tensors if isinstance(x.handle, Permuted)), None)


def in_order(x: Tensor, order: list[int]) -> Tensor:
    """Returns `x` with its axes in this order."""
    if isinstance(x.handle, Permuted) and x.handle.order == order:
        return x.handle.stored
    return x.transpose(order)


def _method(x: Tensor, weights: Tensor, window: Window, groups: int) -> convolutions.Method | None:
    return convolutions.choose(x, weights, window, groups, _order_of([x]) == image_order(x.rank))


def image_order(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def filter_order(rank: int) -> list[int]:
    """The kernel's axes, the channels that it reads, then those that it gives."""
    return [*range(2, rank), 1, 0]


def _ordered(items: Sequence[_Item], order: Sequence[int]) -> tuple[_Item, ...]:
    return tuple(items[axis] for axis in order)
