"""Reading an image between its pixels. A tap is one neighbour along one axis, and its weight.

Indices are int32, which every consumer multiplies exactly. So a tensor has under 2³¹ elements.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lowering.common.dtypes import INT32
from lowering.common.formulas.resampling import cubic_weight
from onnx_norm.decompositions.standard._axes import along, size_product
from onnx_norm.rewriter.expr import Expr, Size, op

# No index lies farther out, so a tap next to one does not overflow.
_FAR = 2.0**30
# The operators that the functions here insert.
TAP_USES = """Abs Add Concat Floor Gather Greater Less Max Min Mul Pad Range Reshape Shape Sub
    Transpose Unsqueeze Where"""


def is_indexable(x: Expr, copies: int = 1) -> bool:
    """Whether int32 may count so many copies of its elements, with a frame around each image."""
    sizes = [size or 1 for size in x.dims or ()]
    return copies * math.prod([*sizes[:2], *(size + 2 for size in sizes[2:])]) < 2**31


def int32(like: Expr, size: Size) -> Expr:
    return like.index(size).cast(INT32)


def positions(like: Expr, size: Size) -> Expr:
    return like.arange(size).cast(INT32)


def to_index(whole: Expr) -> Expr:
    """Casts a float. NaN and infinity, whose cast is undefined, land far outside."""
    return (whole > -_FAR).where((whole < _FAR).where(whole, _FAR), -_FAR).cast(INT32)


def clamped(index: Expr, low: int, high: Expr) -> Expr:
    return op.Max(op.Min(index, high), low)


class Taps(NamedTuple):
    """The first axis of each has an entry for every tap."""

    indices: Expr
    weights: Expr
    number: int


def linear_taps(place: Expr) -> Taps:
    low = op.Floor(place)
    weights = op.Concat((low + 1 - place).unsqueeze(0), (place - low).unsqueeze(0), axis=0)
    return Taps(to_index(low) + _steps(place, 0, 2).cast(INT32), weights, 2)


def cubic_taps(place: Expr) -> Taps:
    low, steps = op.Floor(place), _steps(place, -1, 3)
    weights = cubic_weight(abs(place - low - steps), -0.75)
    return Taps(to_index(low) + steps.cast(INT32), weights, 4)


def _steps(place: Expr, start: int, end: int) -> Expr:
    return place.constant(np.arange(start, end).reshape(-1, *[1] * place.rank))


class Pixels:
    """Images as a table with a row of channels for each pixel, and a frame of zeros."""

    def __init__(self, x: Expr) -> None:
        self.sizes = [x.size(axis) for axis in range(2, x.rank)]
        frame = [0, *[1] * len(self.sizes), 0]
        framed = op.Pad(x.transpose(0, *range(2, x.rank), 1), pads=frame * 2)
        rows = size_product([x.size(0), *(size + 2 for size in self.sizes)])
        self._table = framed.reshape_to(rows, x.size(1))

    def at(self, images: Expr, indices: Sequence[Expr]) -> Expr:
        """Returns the pixels at one index for each axis, with their channels last."""
        offsets = itertools.starmap(self._offset, enumerate(indices))
        return op.Gather(self._table, sum(offsets, self._start(images)))

    def weighted(self, images: Expr, neighbours: Sequence[Taps]) -> Iterator[Expr]:
        """Yields a term for each choice of a tap on every axis, with its channels last."""
        choices = []
        for axis, (indices, weights, number) in enumerate(neighbours):
            offsets = self._offset(axis, indices)
            offsets = offsets if axis else offsets + self._start(images)
            weights = weights.cast(self._table.dtype).unsqueeze(weights.rank)
            choices.append([(offsets.at(0, n), weights.at(0, n)) for n in range(number)])
        for corner in itertools.product(*choices):
            rows, factors = zip(*corner, strict=True)
            pixels = op.Gather(self._table, functools.reduce(operator.add, rows))
            yield functools.reduce(operator.mul, factors) * pixels

    def interpolated(self, images: Expr, neighbours: Sequence[Taps]) -> Expr:
        return functools.reduce(operator.add, self.weighted(images, neighbours))

    def _start(self, images: Expr) -> Expr:
        return images * self._stride(-1)

    def _offset(self, axis: int, index: Expr) -> Expr:
        """Any index outside reads the frame."""
        framed = clamped(index, -1, int32(index, self.sizes[axis])) + 1
        return framed * self._stride(axis) if self.sizes[axis + 1 :] else framed

    def _stride(self, axis: int) -> Expr:
        return int32(self._table, size_product([size + 2 for size in self.sizes[axis + 1 :]]))


def each_image(x: Expr, rank: int) -> Expr:
    """Returns the numbers of the images of `x`, along the first of so many axes."""
    return along(positions(x, x.size(0)), 0, rank)


def channels_first(y: Expr) -> Expr:
    return y.transpose(0, y.rank - 1, *range(1, y.rank - 1))
