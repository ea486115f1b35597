"""Resize and Upsample. `grids` has the sampling at arbitrary places."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from onnx_ir import DataType

from lowering.common.dtypes import BOOL, DOUBLE, FLOAT, FLOATS, INT32, INT64
from lowering.common.errors import Unsupported
from lowering.common.formulas.resampling import TIE, coordinates, cubic_weight, linear_weight
from lowering.core import sizes as dims
from lowering.core.registry import Sizes, rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor
from lowering.ops import taps
from lowering.ops.layout import checked_shape

# The integers that ONNX Runtime interpolates. The others round once, as in ONNX's evaluator.
_RUNTIME_INTEGERS = frozenset({DataType.INT8, DataType.UINT8, INT32})
# Its antialiasing weighs bytes in fixed point.
_WEIGHT_UNITS = 2**22


@dataclass(frozen=True)
class _Axis:
    """One resized axis. The tensors are scalars, of the type that `_coordinate_type` gives."""

    number: int
    size: Dim
    count: Dim
    scale: Tensor
    crop: tuple[Tensor, Tensor] | None = None
    # 1 if ONNX Runtime and PyTorch copy it, whatever its scale. They do where no axis changes its
    # size and, with antialiasing, where this one does not.
    is_copied: Dim = 0

    @functools.cached_property
    def is_kept(self) -> Dim:
        """Returns 1 if resizing leaves this axis as it is."""
        same = self.scale.eq(1)
        if self.crop:
            same = same & self.crop[0].eq(0) & self.crop[1].eq(1)
        has_same_size = dims.equal(self.size, self.count)
        if has_same_size == 0:
            return 0
        return dims.either(self.is_copied, dims.minimum(same.item(), has_same_size))

    def coordinates(self, transformation: str) -> Tensor:
        """Returns where in the input each element of the result lies."""
        place = self.scale.builder.arange(self.count).cast(self.scale.dtype)
        size, count = place.lift(self.size), place.lift(self.count)
        return coordinates(transformation, place, size, count, self.scale, self.crop)


@rule("Upsample", since=7)
def upsample_by_attribute(x: Tensor, *, scales: Sequence[float], mode: str) -> Tensor:
    return upsample(x, x.builder.constant(scales, FLOAT), mode=mode)


@rule("Upsample", since=9)
@rule("Resize", since=10)
def upsample(x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    axes = _changed(x, _by_scales(x, range(x.rank), scales))
    places = [axis.coordinates("asymmetric") for axis in axes]
    if mode == "linear":
        return _linear(x, axes, places)
    if mode != "nearest":
        raise Unsupported(f"'{mode}' is not a mode that ONNX defines")
    # These opsets do not say how to round. This is ONNX Runtime's way.
    pairs = zip(axes, places, strict=True)
    return _nearest(x, axes, [(axis.scale < 1).where(p.ceil(), p.floor()) for axis, p in pairs])


_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": Tensor.floor,
    "ceil": Tensor.ceil,
    "round_prefer_floor": lambda x: (x - x.floor() <= 0.5 + TIE).where(x.floor(), x.ceil()),
    "round_prefer_ceil": lambda x: (x - x.floor() < 0.5 - TIE).where(x.floor(), x.ceil()),
}


@rule("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Sizes | None = None,
    *,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    mode: str,
    nearest_mode: str,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    numbers = [x.axis(axis) for axis in axes or range(x.rank)]
    if sizes:
        resized = _by_sizes(x, numbers, sizes, keep_aspect_ratio_policy)
    elif scales is not None:
        resized = _by_scales(x, numbers, scales)
    else:
        raise Unsupported("neither scales nor sizes is given")
    if coordinate_transformation_mode == "tf_crop_and_resize":
        resized = _cropped(resized, roi)
    resized = _changed(x, resized, antialias)
    places = [axis.coordinates(coordinate_transformation_mode) for axis in resized]

    if mode == "nearest" and nearest_mode in _ROUNDINGS:
        y = _nearest(x, resized, [*map(_ROUNDINGS[nearest_mode], places)])
    elif mode == "linear" and not antialias:
        y = _linear(x, resized, places)
    elif mode == "linear":
        tent = _Filter(linear_weight, 1, antialias, exclude_outside)
        y = tent.resize(x, resized, places)
    elif mode == "cubic":
        weight = functools.partial(cubic_weight, a=cubic_coeff_a)
        y = _Filter(weight, 2, antialias, exclude_outside).resize(x, resized, places)
    else:
        raise Unsupported(f"'{mode}' with '{nearest_mode}' is not a mode that ONNX defines")

    for axis, place in zip(resized, places, strict=True):
        if axis.crop:
            is_outside = ((place < 0) | (place > axis.size - 1)).along(axis.number, x.rank)
            y = is_outside.where(place.lift(extrapolation_value).cast(x.dtype), y)
    return y


def _coordinate_type(x: Tensor) -> DataType:
    """Returns float, as in ONNX Runtime, unless that would lose the precision of the elements."""
    return DOUBLE if x.dtype.bitwidth == 64 else FLOAT


def _by_scales(x: Tensor, numbers: Sequence[int], scales: Tensor) -> list[_Axis]:
    scales, axes = scales.reshape([len(numbers)]), []
    (scales > 0).require("a scale is not positive")
    (scales < 2.0**63).require("a scale is too large")
    for i, number in enumerate(numbers):
        size, scale = x.shape[number], scales.at(0, i)
        if scale.constant is not None and float(scale.constant).is_integer():
            count = size * int(scale.constant)
        else:
            count = _truncated(scale * size)
        axes.append(_Axis(number, size, count, scale.cast(_coordinate_type(x))))
    return axes


def _by_sizes(x: Tensor, numbers: Sequence[int], sizes: Sequence[Dim], policy: str) -> list[_Axis]:
    if len(sizes) != len(numbers):
        raise Unsupported("there is not one size for each axis")
    counts, one = checked_shape(x.builder, sizes), x.builder.constant(1, _coordinate_type(x))
    given = [x.shape[number] for number in numbers]
    scales = [
        one if count == size else one.lift(count) / dims.maximum(size, 1)
        for count, size in zip(counts, given, strict=True)
    ]
    if policy in ("not_larger", "not_smaller"):
        scale = functools.reduce(
            Tensor.minimum if policy == "not_larger" else Tensor.maximum, scales
        )
        scales = [scale] * len(numbers)
        counts = tuple(_truncated(taps.round_away(scale * size)) for size in given)
    elif policy != "stretch":
        raise Unsupported(f"'{policy}' is not a policy that ONNX defines")
    return [*map(_Axis, numbers, given, counts, scales)]


def _truncated(count: Tensor) -> Dim:
    return dims.maximum(count.cast(INT64).item(), 0)


def _cropped(axes: Sequence[_Axis], roi: Tensor | None) -> list[_Axis]:
    if roi is None:
        raise Unsupported("tf_crop_and_resize needs a roi")
    ends = roi.cast(axes[0].scale.dtype).reshape([2 * len(axes)])
    return [
        _Axis(a.number, a.size, a.count, a.scale, (ends.at(0, i), ends.at(0, len(axes) + i)))
        for i, a in enumerate(axes)
    ]


def _changed(x: Tensor, axes: Sequence[_Axis], antialias: int = 0) -> list[_Axis]:
    """Returns the axes in order, without those that are known to stay as they are."""
    if len({axis.number for axis in axes}) != len(axes):
        raise Unsupported("an axis is repeated")
    for axis in axes:
        has_source = dims.either(dims.less(0, axis.size), dims.equal(axis.count, 0))
        x.builder.require(has_source, "an empty axis cannot grow")
    if antialias:
        axes = [
            replace(a, is_copied=dims.equal(a.size, a.count)) if _may_keep_its_size(a) else a
            for a in axes
        ]
    elif all(map(_may_keep_its_size, axes)):
        is_copied = dims.product(dims.equal(axis.size, axis.count) for axis in axes)
        axes = [replace(axis, is_copied=is_copied) for axis in axes]
    return sorted((axis for axis in axes if axis.is_kept != 1), key=lambda axis: axis.number)


def _may_keep_its_size(axis: _Axis) -> bool:
    scale = axis.scale.constant
    return not axis.crop and (scale is None or 0.5 <= float(scale) < 2)


def _unless_kept(axis: _Axis, place: Tensor) -> Tensor:
    """Not every transformation is exactly the identity at a scale of 1."""
    own = place.builder.arange(axis.count).cast(place.dtype)
    return place.builder.constant(axis.is_kept, BOOL).where(own, place)


def _nearest(x: Tensor, axes: Sequence[_Axis], places: Sequence[Tensor]) -> Tensor:
    indices = {}
    for axis, place in zip(axes, places, strict=True):
        index = taps.clamped(_unless_kept(axis, taps.to_index(place)), axis.size)
        indices[axis.number] = index.along(axis.number, x.rank)
    return x.gather(indices) if indices else x


def _linear_taps(x: Tensor, axis: _Axis, place: Tensor) -> list[taps.Tap]:
    place = place.minimum(axis.size - 1).maximum(0).along(axis.number, x.rank)
    return [taps.Tap(taps.clamped(i, axis.size), w) for i, w, _ in taps.linear_taps(place)]


def _linear(x: Tensor, axes: Sequence[_Axis], places: Sequence[Tensor]) -> Tensor:
    if not axes:
        return x
    if x.dtype in _RUNTIME_INTEGERS:
        return _linear_integers(x, axes, places)

    def one_axis(y: Tensor, axis: _Axis, place: Tensor) -> Tensor:
        return taps.interpolate(y, {axis.number: _linear_taps(y, axis, place)})

    if x.dtype in FLOATS:
        return _axis_by_axis(x.widened(), axes, places, one_axis).cast(x.dtype)
    return taps.saturated(_axis_by_axis(x.cast(DOUBLE), axes, places, one_axis).apply("round"), x)


def _linear_integers(x: Tensor, axes: Sequence[_Axis], places: Sequence[Tensor]) -> Tensor:
    """Truncation shows every rounding error, so this takes ONNX Runtime's steps in its order."""

    def blend(y: Tensor, adjust: Callable[[Tensor], Tensor]) -> Tensor:
        neighbours = {}
        for axis, place in zip(axes, places, strict=True):
            low, high = _linear_taps(x, axis, adjust(_unless_kept(axis, place)))
            is_edge = low.place.eq(high.place) & x.builder.constant(1 - axis.is_kept, BOOL)
            neighbours[axis.number] = [
                taps.Tap(tap.place, is_edge.where(0.5, tap.weight)) for tap in (low, high)
            ]
        return taps.saturated(taps.interpolate(y, neighbours), x)

    # It takes bytes whose second axis changes as channels-last, and places those in fixed point.
    is_fixed_point: Dim = 0
    if x.rank == 4 and x.dtype.bitwidth == 8:
        is_fixed_point = dims.either(*(1 - axis.is_kept for axis in axes if axis.number == 1))
    return _choose(
        x,
        is_fixed_point,
        lambda: blend(x.cast(DOUBLE), lambda place: (place * 1024).floor() / 1024),
        lambda: blend(x.cast(FLOAT), lambda place: place),
    )


@dataclass(frozen=True)
class _Filter:
    """A weight for each distance, which is zero from `radius` on."""

    weight: Callable[[Tensor], Tensor]
    radius: int
    antialias: int
    exclude_outside: int

    def resize(self, x: Tensor, axes: Sequence[_Axis], places: Sequence[Tensor]) -> Tensor:
        if x.dtype in FLOATS:
            return _axis_by_axis(x.widened(), axes, places, self._one_axis).cast(x.dtype)

        def rounded_axis(y: Tensor, axis: _Axis, place: Tensor) -> Tensor:
            index, weight = self._window(axis, place)
            if x.dtype.bitwidth == 8:
                weight = taps.round_away(weight * _WEIGHT_UNITS) / _WEIGHT_UNITS
            y = _weighted_sum(y.cast(FLOAT if x.dtype == INT32 else DOUBLE), axis, index, weight)
            return taps.saturated(taps.round_away(y), x)

        if self.antialias and x.dtype in _RUNTIME_INTEGERS:  # Rounded after each axis.
            return _axis_by_axis(x, axes, places, rounded_axis)
        y = _axis_by_axis(x.cast(DOUBLE), axes, places, self._one_axis)
        return taps.saturated(y.apply("round"), x) if axes else x

    def _one_axis(self, x: Tensor, axis: _Axis, place: Tensor) -> Tensor:
        return _weighted_sum(x, axis, *self._window(axis, place))

    def _window(self, axis: _Axis, place: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a row of indices, and one of their weights, for each place."""
        squeeze = place.lift(1)
        if self.antialias:
            squeeze = (axis.scale > 0).where(axis.scale.minimum(1), 1)
        reach = _truncated((self.radius / squeeze).ceil())
        place = place.unsqueeze([1])
        index = taps.to_index(place.floor()) + (place.builder.arange(2 * reach) + (1 - reach))
        distance = index.cast(place.dtype) - place
        if self.antialias:  # The same, but rounded as in ONNX Runtime.
            distance = (index.cast(place.dtype) - (place + 0.5) + 0.5) * (1 / (1 / squeeze))
        weight = self.weight(distance.abs())
        if self.exclude_outside:
            weight = ((index >= 0) & (index < axis.size)).where(weight, 0)
        if self.antialias or self.exclude_outside:
            weight = weight * (1 / weight.sum(1, keepdims=True))
        return taps.clamped(index, axis.size), weight


def _weighted_sum(x: Tensor, axis: _Axis, index: Tensor, weight: Tensor) -> Tensor:
    x.builder.commit(weight)
    neighbours = x.take(axis.number, index)
    weight = weight.cast(x.dtype).along(axis.number, neighbours.rank)
    # The window is wider than the filter, and a NaN out there must not spread.
    return weight.eq(0).where(0, weight * neighbours).sum(axis.number + 1)


def _axis_by_axis(
    x: Tensor,
    axes: Sequence[_Axis],
    places: Sequence[Tensor],
    one_axis: Callable[[Tensor, _Axis, Tensor], Tensor],
) -> Tensor:
    for axis, place in reversed([*zip(axes, places, strict=True)]):
        x.builder.commit(x)
        kept = functools.partial(x.slice, axis.number, 0, axis.count)
        x = _choose(x, axis.is_kept, kept, functools.partial(one_axis, x, axis, place))
    return x


def _choose(
    x: Tensor, condition: Dim, then: Callable[[], Tensor], otherwise: Callable[[], Tensor]
) -> Tensor:
    if isinstance(condition, int):
        return then() if condition else otherwise()
    return x.builder.branch(condition, lambda: [then()], lambda: [otherwise()])[0]
