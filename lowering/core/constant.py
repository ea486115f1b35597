"""A stored tensor, with the changes of layout that wait until it is read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import Array
from lowering.core.weights import Weights


@dataclass(frozen=True)
class _Reshape:
    shape: tuple[int, ...]

    def __call__(self, array: Array) -> Array:
        return array.reshape(self.shape)


@dataclass(frozen=True)
class _Transpose:
    order: tuple[int, ...]

    def __call__(self, array: Array) -> Array:
        return array.transpose(self.order)


@dataclass(frozen=True)
class _Slice:
    ranges: tuple[range, ...]

    def __call__(self, array: Array) -> Array:
        return array[tuple(slice(r.start, r.stop, r.step) for r in self.ranges)]


@dataclass(frozen=True)
class _Unpack:
    bits: int

    def __call__(self, array: Array) -> Array:
        fields = np.empty((*array.shape, 8 // self.bits), np.uint8)
        for field, shift in enumerate(range(0, 8, self.bits)):
            np.bitwise_and(array >> shift, 2**self.bits - 1, out=fields[..., field])
        return fields.reshape(*array.shape[:-1], -1)


@dataclass(frozen=True)
class Constant:
    """The handle of a weight. Two with the same tensor and views are equal, and are stored once."""

    tensor: ir.TensorProtocol
    views: tuple[_Reshape | _Transpose | _Slice | _Unpack, ...] = ()

    @property
    def slices(self) -> int:
        """How often it has been sliced."""
        return sum(isinstance(view, _Slice) for view in self.views)

    def reshaped(self, shape: Iterable[int]) -> Constant:
        is_repeated = bool(self.views) and isinstance(self.views[-1], _Reshape)
        earlier = self.views[:-1] if is_repeated else self.views
        return Constant(self.tensor, (*earlier, _Reshape(tuple(shape))))

    def transposed(self, order: Iterable[int]) -> Constant:
        return Constant(self.tensor, (*self.views, _Transpose(tuple(order))))

    def sliced(self, ranges: Iterable[range]) -> Constant:
        """With one range for each axis. Their steps are positive."""
        return Constant(self.tensor, (*self.views, _Slice(tuple(ranges))))

    def unpacked(self, bits: int) -> Constant:
        """With the fields of each byte along the last axis, from the lowest."""
        return Constant(self.tensor, (*self.views, _Unpack(bits)))

    def view(self, weights: Weights) -> Array:
        """Returns the elements, with any strides."""
        array = weights.elements(self.tensor)
        for view in self.views:
            array = view(array)
        return array

    def array(self, weights: Weights) -> Array:
        """Returns contiguous elements for the module to hold.

        A weight in a file stays mapped, unless a view moves its elements.
        """
        array = self.view(weights)
        if not array.flags.c_contiguous:
            array = np.ascontiguousarray(array)
            weights.release(self.tensor)
        weights.embedded_bytes += array.size * self.tensor.dtype.bitwidth // 8
        return array
