"""Resize, where the sizes, the scales or the region are known only at run time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from lowering.common.dtypes import DOUBLE, FLOAT, INT32, INT64
from lowering.common.formulas.resampling import TIE, coordinates, cubic_weight, linear_weight
from onnx_norm.analysis.listed_sizes import SizeOf, entries
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.decompositions.standard._taps import clamped, int32, positions, to_index
from onnx_norm.decompositions.standard.resampling import given, is_covered
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, Size, op

_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "floor": op.Floor,
    "ceil": op.Ceil,
    "round_prefer_floor": lambda x: (x - op.Floor(x) > 0.5 + TIE).where(op.Ceil(x), op.Floor(x)),
    "round_prefer_ceil": lambda x: (x - op.Floor(x) < 0.5 - TIE).where(op.Floor(x), op.Ceil(x)),
}


class _Axis(NamedTuple):
    number: int
    resized: Size
    # Scalars, of the type in which coordinates are computed.
    scale: Expr
    crop: tuple[Expr, Expr] | None = None


def _has_parameters(x: Expr, *parameters: Expr | None, mode: str, **attributes: Any) -> bool:
    roi, scales, sizes = map(given, (*parameters, None, None, None)[:3])
    crops = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    is_complete = (scales is not None or sizes is not None) and (roi is not None or not crops)
    return x.rank > 0 and is_complete and is_covered(x, mode, attributes)


@decomposition(
    "Resize",
    since=12,
    uses="""Abs Add And Ceil Div Equal Floor Gather Greater Less Max Min Mul Or Range ReduceSum
    Shape Sub Unsqueeze Where""",
    grade=Grade.ROUNDING,
    when=_has_parameters,
)
def resize_by_computed_taps(
    x: Expr,
    roi: Expr | None = None,
    scales: Expr | None = None,
    sizes: Expr | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    **attributes: Any,
) -> Expr:
    """As `resize_by_taps`, with the places and the weights computed in the model.

    Each axis that may change takes up to 70 nodes, and memory for its result times its taps.
    """
    y, outside = x if mode == "nearest" else x.widened(), []
    # Runtimes place elements in float. That would leave an interpolated double 7 digits.
    one = x.constant(1, DOUBLE if y.dtype == DOUBLE and mode != "nearest" else FLOAT)
    roi = roi if coordinate_transformation_mode == "tf_crop_and_resize" else None
    for axis in _axes(x, one, roi, given(scales), given(sizes), attributes):
        last = int32(x, x.size(axis.number)) - 1
        size, count = _real(one, x.size(axis.number)), _real(one, axis.resized)
        own = positions(x, axis.resized).cast(one.dtype)
        places = coordinates(
            coordinate_transformation_mode, own, size, count, axis.scale, axis.crop
        )
        # As in ONNX Runtime, antialiasing copies an axis that keeps its size, whatever its scale.
        is_kept = size.eq(count) if attributes.get("antialias") else axis.scale.eq(1)
        if axis.crop:
            is_kept &= axis.crop[0].eq(0) & axis.crop[1].eq(1)
        places = is_kept.where(own, places)
        if mode == "nearest":
            nearest = _ROUNDINGS[attributes.get("nearest_mode", "round_prefer_floor")](places)
            y = op.Gather(y, clamped(to_index(nearest), 0, last), axis=axis.number)
        else:
            squeeze = None
            if attributes.get("antialias"):
                is_shrunk = (axis.scale > 0) & (axis.scale < 1) & (count < size)
                squeeze = is_shrunk.where(axis.scale, 1)
            indices, weights = _taps(places, last, squeeze, mode, attributes)
            near = op.Gather(y, indices, axis=axis.number)
            weights = along(weights.cast(y.dtype), axis.number, x.rank + 1)
            # An infinity that has no weight must not spread.
            terms = weights.eq(0).where(0, near * weights)
            y = op.ReduceSum(terms, axes=[axis.number + 1], keepdims=0)
        if axis.crop:
            outside.append(along((places < 0) | (size - 1 < places), axis.number, x.rank))
    for mask in outside:
        y = op.Where(mask, attributes.get("extrapolation_value", 0), y)
    return y.cast(x.dtype)


def _real(one: Expr, size: Size) -> Expr:
    return int32(one, size).cast(one.dtype)


def _truncated(count: Expr) -> Size:
    if (known := count.elements) is not None:
        return max(int(known), 0)
    return op.Max(count.cast(INT32), 0).cast(INT64)


def _axes(
    x: Expr,
    one: Expr,
    roi: Expr | None,
    scales: Expr | None,
    sizes: Expr | None,
    attributes: dict[str, Any],
) -> list[_Axis]:
    """Returns the axes, without those that are known to stay as they are."""
    numbers = [axis % x.rank for axis in attributes.get("axes", range(x.rank))]
    listed = scales if sizes is None else sizes
    policy = "stretch" if sizes is None else attributes.get("keep_aspect_ratio_policy", "stretch")
    assert listed is not None
    known = entries(listed.value, x.builder.facts) or [None] * len(numbers)
    ends, axes = None if roi is None else roi.elements, []
    for position, (number, entry) in enumerate(zip(numbers, known, strict=True)):
        same = (1,) if sizes is None else (SizeOf(x.value, number), (x.dims or [])[number] or -1)
        pair = [position, len(numbers) + position]
        is_whole = roi is None or (ends is not None and ends[pair].tolist() == [0, 1])
        if entry in same and is_whole and policy == "stretch":
            continue
        size = x.size(number)
        stated = (
            listed.constant(entry) if isinstance(entry, int | float) else listed.at(0, position)
        )
        if sizes is None:
            count = _truncated(stated.cast(FLOAT) * int32(x, size).cast(FLOAT))
            axis = _Axis(number, count, stated.cast(one.dtype))
        else:
            count = entry if isinstance(entry, int) else stated
            axis = _Axis(
                number, count, _real(one, count) / op.Max(int32(x, size), 1).cast(one.dtype)
            )
        if roi is not None:
            start, end = (roi.at(0, place).cast(one.dtype) for place in pair)
            axis = axis._replace(crop=(start, end))
        axes.append(axis)
    if policy == "stretch":
        return axes
    common = functools.reduce(op.Min if policy == "not_larger" else op.Max, (a.scale for a in axes))
    counts = (_truncated(common * _real(one, x.size(axis.number)) + 0.5) for axis in axes)
    return [a._replace(resized=n, scale=common) for a, n in zip(axes, counts, strict=True)]


def _taps(
    places: Expr, last: Expr, squeeze: Expr | None, mode: str, attributes: dict[str, Any]
) -> tuple[Expr, Expr]:
    """Returns a row of indices, and one of their weights, for each place.

    Antialiasing widens the filter by the reciprocal of `squeeze`.
    """
    radius, places = 1 if mode == "linear" else 2, places.unsqueeze(1)
    reach = places.constant(radius) if squeeze is None else op.Ceil(radius / squeeze)
    steps = positions(last, _truncated(2 * reach)) + (1 - reach.cast(INT32))
    indices = to_index(op.Floor(places)) + steps
    distance = abs(indices.cast(places.dtype) - places)
    distance = distance if squeeze is None else distance * squeeze
    if mode == "linear":
        weights = linear_weight(distance)
    else:
        weights = cubic_weight(distance, attributes.get("cubic_coeff_a", -0.75))
    inside = clamped(indices, 0, last)
    if attributes.get("exclude_outside"):
        weights = inside.eq(indices).where(weights, 0)
    if attributes.get("exclude_outside") or squeeze is not None:
        totals = op.ReduceSum(weights, axes=[1])
        weights = weights / totals.eq(0).where(1, totals)
    return inside, weights
