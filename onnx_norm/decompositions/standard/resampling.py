"""Resize and Upsample."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.common.dtypes import (
    BOOL,
    DOUBLE,
    FLOAT,
    FLOATS,
    FLOATS_16,
    INT32,
    INT64,
    STANDARD,
    Array,
)
from lowering.common.formulas.operands import numbers
from lowering.common.formulas.resampling import (
    TIE,
    TRANSFORMATIONS,
    coordinates,
    cubic_weight,
    linear_weight,
)
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

_ALL_BUT_INT32 = [dtype for dtype in STANDARD if dtype != INT32]


def _only_moves(*, mode: str, coordinate_transformation_mode: str = "") -> bool:
    return mode == "nearest" and coordinate_transformation_mode != "tf_crop_and_resize"


@decomposition(
    "Resize", types=_ALL_BUT_INT32, uses="Resize Gather Range Reshape Shape Size", when=_only_moves
)
@decomposition(
    "Upsample",
    types=_ALL_BUT_INT32,
    uses="Upsample Gather Range Reshape Shape Size",
    when=_only_moves,
)
def by_position(x: Expr, *parameters: Expr | None, op_type: str, **attributes: Any) -> Expr:
    """Resizes each element's position in its place, and then looks the elements up."""
    positions = op.Range(0, op.Size(x).cast(INT32), 1).reshape_like(x)
    moved = op[op_type](positions, *parameters, **attributes)
    return op.Gather(op.Reshape(x, shape=[-1]), moved)


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda place: np.ceil(place - np.float32(0.5 + TIE)),
    "round_prefer_ceil": lambda place: np.floor(place + np.float32(0.5 + TIE)),
}


class _Axis(NamedTuple):
    number: int
    size: int
    resized: int
    # In the type in which coordinates are computed.
    scale: Any
    crop: tuple[Any, Any]


def given(parameter: Expr | None) -> Expr | None:
    return None if parameter is None or parameter.dims == [0] else parameter


def _has_axes(x: Expr, **attributes: Any) -> bool:
    is_plain = attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    is_cropped = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return x.rank > 0 and is_plain and not is_cropped


@decomposition("Resize", uses="Concat Gather Resize Shape Unsqueeze", lifts="axes", when=_has_axes)
def resize_every_axis(
    x: Expr,
    roi: Expr | None = None,
    scales: Expr | None = None,
    sizes: Expr | None = None,
    **attributes: Any,
) -> Expr:
    axes = [axis % x.rank for axis in attributes.pop("axes", range(x.rank))]
    if (listed := given(scales)) is not None:
        order = [axes.index(axis) if axis in axes else len(axes) for axis in range(x.rank)]
        every = op.Gather(op.Concat(listed, listed.constant([1]), axis=0), x.constant(order, INT64))
        return op.Resize(x, None, every, **attributes)
    assert sizes is not None
    counts = [sizes.at(0, axes.index(n)) if n in axes else x.size(n) for n in range(x.rank)]
    return op.Resize(x, None, None, x.vector(*counts), **attributes)


def is_covered(x: Expr, mode: str, attributes: dict[str, Any]) -> bool:
    """Whether ONNX defines the modes, and any elements that are weighted are floats."""
    if mode == "nearest":
        is_known = attributes.get("nearest_mode", "floor") in _ROUNDINGS
    else:
        is_known = mode in ("linear", "cubic") and x.dtype in FLOATS
    transformation = attributes.get("coordinate_transformation_mode", "half_pixel")
    return is_known and transformation in TRANSFORMATIONS


def _is_static(x: Expr, *parameters: Expr | None, mode: str, **attributes: Any) -> bool:
    return is_covered(x, mode, attributes) and _axes(x, parameters, mode, attributes) is not None


@decomposition(
    "Resize",
    since=11,
    uses="Concat Expand Gather Mul ReduceSum Shape Unsqueeze Where",
    grade=Grade.ROUNDING,
    when=_is_static,
)
def resize_by_taps(x: Expr, *parameters: Expr | None, mode: str, **attributes: Any) -> Expr:
    """Resizes static axes: each element is a weighted sum of a few whose places are known now.

    Each axis that changes takes three nodes, and memory for its result times its taps.
    """
    transformation = attributes.get("coordinate_transformation_mode", "half_pixel")
    dtype, axes = x.dtype, _axes(x, parameters, mode, attributes) or ()
    if 0 in (counts := {axis.number: axis.resized for axis in axes}).values():
        return x.zeros(*(counts[n] if n in counts else x.size(n) for n in range(x.rank)))
    if mode != "nearest" and dtype in FLOATS_16:
        x = x.cast(FLOAT)
    y, rank, outside = x, x.rank, []
    for axis in axes:
        places = _coordinates(axis, transformation)
        if mode == "nearest":
            nearest = _ROUNDINGS[attributes.get("nearest_mode", "round_prefer_floor")](places)
            y = op.Gather(y, x.constant(nearest.clip(0, axis.size - 1), INT64), axis=axis.number)
        else:
            indices, weights = _taps(axis, places.astype(float), mode, attributes)
            near = op.Gather(y, x.constant(indices, INT64), axis=axis.number)
            terms = near * x.constant(
                weights.reshape(*weights.shape, *[1] * (rank - axis.number - 1))
            )
            y = op.ReduceSum(terms, axes=[axis.number + 1], keepdims=0)
        if transformation == "tf_crop_and_resize":
            is_outside = x.constant((places < 0) | (places > axis.size - 1), BOOL)
            outside.append(along(is_outside, axis.number, rank))
    for mask in outside:
        y = op.Where(mask, attributes.get("extrapolation_value", 0), y)
    return y.cast(dtype)


def _axes(
    x: Expr, parameters: Sequence[Expr | None], mode: str, attributes: dict[str, Any]
) -> list[_Axis] | None:
    """Returns the axes that change, or None unless their sizes and all parameters are constant."""
    stated = [given(each) for each in (*parameters, None, None, None)[:3]]
    if attributes.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        stated[0] = None
    if x.dims is None or any(each is not None and each.elements is None for each in stated):
        return None
    roi, scales, counts = (None if each is None else each.elements for each in stated)
    listed = [axis % x.rank for axis in attributes.get("axes", range(x.rank))]
    crops = [(0, 1)] * len(listed) if roi is None else [*zip(*np.split(roi, 2), strict=True)]
    dims = [x.dims[number] for number in listed]
    # Runtimes place elements in float. That would leave an interpolated double 7 digits.
    real: Any = np.float64 if x.dtype == DOUBLE and mode != "nearest" else np.float32
    sizes = np.array([dim or 0 for dim in dims], real)
    if scales is not None:
        changes = [scale != 1 or crop != (0, 1) for scale, crop in zip(scales, crops, strict=True)]
        if any(change and not dim for change, dim in zip(changes, dims, strict=True)):
            return None
        counts, scales = np.floor(sizes.astype(np.float32) * scales), scales.astype(real)
    elif counts is None or not all(dims):
        return None
    else:
        scales = counts.astype(real) / sizes
        if (policy := attributes.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales = np.full_like(scales, scales.min() if policy == "not_larger" else scales.max())
            counts = np.floor(sizes * scales + 0.5)
    axes = map(_Axis, listed, map(int, sizes), map(int, counts), scales, crops)
    # As in ONNX Runtime, antialiasing copies an axis that keeps its size, whatever its scale.
    is_filtered = attributes.get("antialias")
    return [
        axis
        for axis in axes
        if (axis.size != axis.resized if is_filtered else axis.scale != 1) or axis.crop != (0, 1)
    ]


def _coordinates(axis: _Axis, transformation: str) -> Array:
    """Returns where in the input each element of the result lies."""
    known = np.arange(axis.resized), axis.size, axis.resized, axis.scale, *axis.crop
    place, size, count, scale, start, end = (numbers(each, axis.scale.dtype) for each in known)
    with np.errstate(divide="ignore", invalid="ignore"):  # In a choice that is not taken.
        return np.asarray(coordinates(transformation, place, size, count, scale, (start, end)))


def _taps(axis: _Axis, places: Array, mode: str, attributes: dict[str, Any]) -> tuple[Array, Array]:
    """Returns a row of indices, and one of their weights, for each place."""
    squeeze = min(float(axis.scale), 1) if attributes.get("antialias") else 1
    reach = math.ceil((1 if mode == "linear" else 2) / squeeze)
    indices = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
    distance = numbers(abs(indices - places[:, None]) * squeeze)
    if mode == "linear":
        weights = np.asarray(linear_weight(distance))
    else:
        weights = np.asarray(cubic_weight(distance, attributes.get("cubic_coeff_a", -0.75)))
    if attributes.get("exclude_outside"):
        weights = np.where((indices >= 0) & (indices < axis.size), weights, 0)
    totals = weights.sum(1, keepdims=True)
    # A tap of no weight reads the nearest element, so that a NaN farther off does not spread.
    indices = np.where(weights == 0, np.round(places)[:, None], indices)
    return indices.clip(0, axis.size - 1), weights / np.where(totals == 0, 1, totals)
