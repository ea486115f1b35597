"""The linalg builder, keeping images with their channels last from one convolution to the next.

Compilers vectorize along the channels. Rules still see ONNX's order of axes: a convolution gives a
transpose that is put off, and the primitives here work on what it would transpose.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.core.builder import Handle, Window
from lowering.core.sizes import Dim, Shape
from lowering.core.sums import FEW_BLOCKS
from lowering.core.tensor import Tensor
from lowering.core.weights import Weights
from lowering.linalg import convolutions
from lowering.linalg.builder import LinalgBuilder
from lowering.linalg.values import Fused, Weight

_Item = TypeVar("_Item")


@dataclass(eq=False, slots=True)
class Permuted(Fused):
    """A tensor that is computed as `stored`, whose axes are its own in this `order`."""

    stored: Tensor
    order: list[int]


class ChannelsLastBuilder(LinalgBuilder):
    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self._filters: dict[tuple[Weight, tuple[int, ...]], Weight] = {}

    def bind(self, value: ir.Value, x: Tensor) -> Tensor:
        self.commit(x)
        if isinstance(x.handle, Permuted):  # Now that it is computed, it is cheap to read.
            return self._restored(x.handle.stored, x.handle.order)
        return x

    def commit(self, x: Tensor) -> None:
        super().commit(x.handle.stored if isinstance(x.handle, Permuted) else x)

    # Convolutions

    def filters(self, x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
        """Stored weights are transposed now, and not on every run."""
        is_stored = isinstance(weights.handle, Weight)
        if not is_stored or self._emitter.weights.stays_outside(weights.handle.tensor):
            return weights
        if _method(x, weights, window, groups) is None:
            return weights
        order, tensor = _filter_order(weights.rank), weights.handle.tensor
        if (key := (weights.handle, tuple(order))) not in self._filters:
            elements = np.ascontiguousarray(tensor.numpy().transpose(order))
            self._filters[key] = Weight(ir.Tensor(elements, tensor.dtype, name=tensor.name))
            if isinstance(tensor, ir.ExternalTensor):
                tensor.release()
        stored = Tensor(self, weights.dtype, _ordered(weights.shape, order), self._filters[key])
        return self._restored(stored, order)

    def convolve(
        self, x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None = None
    ) -> Tensor:
        if (method := _method(x, weights, window, groups)) is None:
            return super().convolve(x, weights, window, groups, bias)
        order = _image_order(x.rank)
        x, weights = _stored(x, order), _stored(weights, _filter_order(x.rank))
        y = convolutions.convolve(self._contractions, method, x, weights, window)
        return self._restored(y if bias is None else y + bias, order)

    def accumulate(self, first: Tensor, count: Dim, term: Callable[[Dim], Tensor]) -> Tensor:
        """A few terms are written out, so that each has weights that can be packed beforehand."""
        if not isinstance(count, int) or count >= FEW_BLOCKS:
            return super().accumulate(first, count, term)
        return functools.reduce(operator.add, map(term, range(count)), first)

    # The primitives that keep the order

    def elementwise(
        self, name: str, operands: Sequence[Tensor], dtype: DataType, shape: Shape
    ) -> Handle:
        if (order := _order_of([x for x in operands if x.shape == shape])) is None:
            return super().elementwise(name, operands, dtype, shape)
        stored = [_stored(x.along(len(shape) - x.rank, len(shape)), order) for x in operands]
        handle = super().elementwise(name, stored, dtype, _ordered(shape, order))
        return self._permuted(dtype, shape, order, handle)

    def reduce(self, combine: str, x: Tensor, axes: Sequence[int], shape: Shape) -> Handle:
        if (order := _order_of([x])) is None:
            return super().reduce(combine, x, axes, shape)
        kept = [axis for axis in order if axis not in axes]
        left = [sorted(kept).index(axis) for axis in kept]
        reduced = sorted(map(order.index, axes))
        handle = super().reduce(combine, x.handle.stored, reduced, _ordered(shape, left))
        return self._permuted(x.dtype, shape, left, handle)

    def transpose(self, x: Tensor, order: Sequence[int], shape: Shape) -> Handle:
        if isinstance(x.handle, Permuted):
            composed = [order.index(axis) for axis in x.handle.order]
            return self._restored(x.handle.stored, composed).handle
        if x.rank > 3 and _inverse(order) == _image_order(x.rank):
            # As a model from TensorFlow has before each convolution.
            return self._restored(x, _inverse(order)).handle
        return super().transpose(x, order, shape)

    def slice(self, x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> Handle:
        if (order := _order_of([x])) is None:
            return super().slice(x, starts, steps, shape)
        handle = super().slice(
            x.handle.stored, _ordered(starts, order), _ordered(steps, order), _ordered(shape, order)
        )
        return self._permuted(x.dtype, shape, order, handle)

    def concat(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Handle:
        if (order := _order_of(parts)) is None:
            return super().concat(parts, axis, shape)
        stored = [_stored(part, order) for part in parts]
        handle = super().concat(stored, order.index(axis), _ordered(shape, order))
        return self._permuted(parts[0].dtype, shape, order, handle)

    def pad(self, x: Tensor, before: Shape, after: Shape, fill: Tensor, shape: Shape) -> Handle:
        if (order := _order_of([x])) is None:
            return super().pad(x, before, after, fill, shape)
        low, high = _ordered(before, order), _ordered(after, order)
        handle = super().pad(x.handle.stored, low, high, fill, _ordered(shape, order))
        return self._permuted(x.dtype, shape, order, handle)

    def windows(self, x: Tensor, window: Window) -> Tensor:
        if _order_of([x]) != (order := _image_order(x.rank)):
            return super().windows(x, window)
        patches = self._windows(x.handle.stored, window, first_axis=1)
        return self._restored(patches, [*order, *range(x.rank, patches.rank)])

    def gather(self, x: Tensor, indices: Mapping[int, Tensor], shape: Shape) -> Handle:
        if (order := _order_of([x])) is None:
            return super().gather(x, indices, shape)
        stored = {order.index(axis): _stored(index, order) for axis, index in indices.items()}
        handle = super().gather(x.handle.stored, stored, _ordered(shape, order))
        return self._permuted(x.dtype, shape, order, handle)

    def _permuted(self, dtype: DataType, shape: Shape, order: list[int], stored: Handle) -> Handle:
        return self._restored(Tensor(self, dtype, _ordered(shape, order), stored), order).handle

    def _restored(self, stored: Tensor, order: list[int]) -> Tensor:
        """The tensor whose axes `stored` has in this order."""
        if order == sorted(order):
            return stored
        back = _inverse(order)
        shape = _ordered(stored.shape, back)
        plain = self._transposed(stored, back, shape)
        handle = Permuted(plain.element, plain.whole, plain.depth, plain.is_costly, stored, order)
        return Tensor(self, stored.dtype, shape, handle)


def _order_of(tensors: Sequence[Tensor]) -> list[int] | None:
    return next((x.handle.order for x in tensors if isinstance(x.handle, Permuted)), None)


def _stored(x: Tensor, order: list[int]) -> Tensor:
    """With its axes in this order."""
    if isinstance(x.handle, Permuted) and x.handle.order == order:
        return x.handle.stored
    return x.transpose(order)


def _method(x: Tensor, weights: Tensor, window: Window, groups: int) -> convolutions.Method | None:
    return convolutions.choose(x, weights, window, groups, _order_of([x]) == _image_order(x.rank))


def _image_order(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _filter_order(rank: int) -> list[int]:
    """The kernel's axes, the channels that it reads, then those that it gives."""
    return [*range(2, rank), 1, 0]


def _ordered(items: Sequence[_Item], order: Sequence[int]) -> tuple[_Item, ...]:
    return tuple(items[axis] for axis in order)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
