"""Reading a tensor between its elements. A tap is one neighbour along one axis, and its weight."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lowering.common.dtypes import DOUBLE, FLOAT, FLOATS, INT64, finite_range
from lowering.common.errors import Unsupported
from lowering.common.formulas.resampling import cubic_weight
from lowering.core import sizes
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor


class Tap(NamedTuple):
    """Where `inside` is false, zero is read."""

    place: Tensor
    weight: Tensor
    inside: Tensor | None = None


def to_index(whole: Tensor) -> Tensor:
    """A float as int64. NaN and infinity, whose cast is undefined, land far outside."""
    far = whole.builder.MAX_INDEX
    return (whole > -far).where(whole.minimum(far), -far).cast(INT64).within(-far, far)


def round_away(x: Tensor) -> Tensor:
    """To the nearest whole number, with halves going away from zero."""
    low = x.abs().floor()
    rounded = (x.abs() - low < 0.5).where(low, low + 1)
    return (x < 0).where(-rounded, rounded)


def clamped(index: Tensor, size: Dim) -> Tensor:
    return index.minimum(size - 1).maximum(0)


def real(x: Tensor) -> Tensor:
    """In a type that can be weighted."""
    return x.widened() if x.dtype in FLOATS else x.cast(DOUBLE if x.dtype.bitwidth > 16 else FLOAT)


def saturated(y: Tensor, like: Tensor) -> Tensor:
    """`y` in the type of `like`, truncated and held to its range if that is an integer."""
    if not like.dtype.is_integer():
        return y.cast(like.dtype)
    least, greatest = finite_range(like.dtype)
    return (y < float(greatest)).where(y.maximum(float(least)).cast(like.dtype), greatest)


def linear_taps(coordinate: Tensor) -> list[Tap]:
    low = coordinate.floor()
    index = to_index(low)
    return [Tap(index, low + 1 - coordinate), Tap(index + 1, coordinate - low)]


def cubic_taps(coordinate: Tensor, a: float = -0.75) -> list[Tap]:
    low = coordinate.floor()
    index, fraction = to_index(low), coordinate - low
    return [Tap(index + i, cubic_weight((fraction - i).abs(), a)) for i in (-1, 0, 1, 2)]


def padded(taps: Sequence[Tap], size: Dim, mode: str, align_corners: int = 0) -> list[Tap]:
    """The taps within an axis of this size, under one of GridSample's padding modes."""
    taps[0].place.builder.require(sizes.less(0, size), "a sampled axis is empty")
    if mode == "zeros":
        return [Tap(clamped(i, size), weight, (i >= 0) & (i < size)) for i, weight, _ in taps]
    if mode == "border":
        return [Tap(clamped(i, size), weight) for i, weight, _ in taps]
    if mode == "reflection":
        return [Tap(_reflected(i, size, align_corners), weight) for i, weight, _ in taps]
    raise Unsupported(f"'{mode}' is not a padding mode that ONNX defines")


def _reflected(index: Tensor, size: Dim, align_corners: int) -> Tensor:
    """Mirrored at the outer elements: at their centres with `align_corners`, else their edges."""
    repeats = 0 if align_corners else 1
    period = sizes.maximum(2 * (size - 1 + repeats), 1)
    folded = index.maximum(-repeats - index).apply("rem", period)
    return folded.minimum(period - repeats - folded)


def weighted_neighbours(x: Tensor, taps: Mapping[int, Sequence[Tap]]) -> Iterator[Tensor]:
    """One term for each choice of a tap on every axis, multiplied in ONNX Runtime's order."""
    for corner in itertools.product(*taps.values()):
        element = x.gather({axis: tap.place for axis, tap in zip(taps, corner, strict=True)})
        weight = functools.reduce(operator.mul, (tap.weight for tap in reversed(corner)))
        term = weight.cast(x.dtype) * element
        masks = [tap.inside for tap in corner if tap.inside is not None]
        yield functools.reduce(operator.and_, masks).where(term, 0) if masks else term


def interpolate(x: Tensor, taps: Mapping[int, Sequence[Tap]]) -> Tensor:
    return functools.reduce(operator.add, weighted_neighbours(x, taps))
