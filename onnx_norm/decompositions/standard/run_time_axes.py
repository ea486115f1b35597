"""Operators whose axes are known only at run time, as ones that take every axis.

Each has a fixed number of nodes for a rank, and copies its operand at most twice.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.common.dtypes import INT64
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard._axes import REDUCTIONS, from_front, sizes_around
from onnx_norm.rewriter.expr import Expr, Formula, Size, op

_USES = "Add Concat Equal Gather Greater Less Mul Reshape Shape Unsqueeze Where"


def _count(axes: Expr | None) -> int:
    """Returns how many run-time axes there are, or 0 if that is not static or they are not."""
    if axes is None or axes.elements is not None or axes.rank != 1:
        return 0
    return (axes.dims or [])[0] or 0


def _places(axes: Expr, rank: int) -> Expr:
    """Returns, for each of `rank` axes, 1 more than its place in the list, or 0 if it has none."""
    every, listed = axes.constant(range(rank), INT64), from_front(axes.cast(INT64), rank)
    places = axes.constant([0] * rank, INT64)
    for place in range(_count(axes)):
        places = every.eq(listed.at(0, place)).where(place + 1, places)
    return places


def _spread(given: Expr, places: Expr, default: int) -> Expr:
    """Returns one value for every axis: the given one for those that are listed."""
    return op.Gather(op.Concat(given.constant([default]), given, axis=0), places)


def _sizes(shape: Expr, count: int) -> list[Expr]:
    return [shape.at(0, axis) for axis in range(count)]


def _without(x: Expr, axes: Expr) -> list[Expr]:
    """Returns the sizes of the axes that are not listed."""
    listed, count = from_front(axes, x.rank), x.rank - _count(axes)
    if not count:
        return []
    # The n-th of them is the least i for which i = n + the number of listed axes up to i.
    sources = ranks = x.constant(range(count), INT64)
    for _ in range(_count(axes)):
        passed = (sources.unsqueeze(1) + 1 > listed).cast(INT64)
        sources = ranks + op.ReduceSum(passed, axes=[1], keepdims=0)
    return _sizes(op.Gather(op.Shape(x), sources), count)


def _has_listed_axes(x: Expr, axes: Expr | None = None) -> bool:
    return 0 < _count(axes) <= x.rank


def _has_fixed_rank(x: Expr, axes: Expr | None = None, *, keepdims: int) -> bool:
    has_any_number = axes is not None and axes.dims == [None] and x.rank > 0
    return _has_listed_axes(x, axes) or (has_any_number and bool(keepdims))


def _for_each_reduction(formula: Formula) -> Formula:
    """Registers it for any fault of a reduction, since the other rewrites need constant axes."""
    for op_type in REDUCTIONS.split():
        for lifts in ("", "constant empty-tensors finite_only noop_with_empty_axes"):
            uses = f"{op_type} Or ReduceSum {_USES}"
            decomposition(op_type, since=13, uses=uses, lifts=lifts, when=_has_fixed_rank)(formula)
    return formula


@_for_each_reduction
def paired_axes(
    x: Expr, axes: Expr, *, op_type: str, keepdims: int, noop_with_empty_axes: int = 0
) -> Expr:
    """Makes two of each axis, one kept and one reduced. The one that it is not has size 1."""
    if _count(axes):
        is_listed = _places(axes, x.rank) > 0
    else:
        matches = from_front(axes, x.rank).unsqueeze(1).eq(x.constant(range(x.rank), INT64))
        is_listed = op.ReduceSum(matches.cast(INT64), axes=[0], keepdims=0) > 0
        if not noop_with_empty_axes:
            is_listed |= x.index(axes.size(0)).eq(0)
    shape = op.Shape(x)
    kept, reduced = (_sizes(is_listed.where(*two), x.rank) for two in ((1, shape), (shape, 1)))
    paired = x.reshape_to(*(size for pair in zip(kept, reduced, strict=True) for size in pair))
    y = op[op_type](paired, axes=[*range(1, 2 * x.rank, 2)], keepdims=0)
    return y if keepdims else y.reshape_to(*_without(x, axes))


_run_time = functools.partial(decomposition, since=13, lifts="constant")


@_run_time("Squeeze", uses=f"ReduceSum {_USES}", when=_has_listed_axes)
def squeeze_by_reshape(x: Expr, axes: Expr) -> Expr:
    return x.reshape_to(*_without(x, axes))


@_run_time(
    "Unsqueeze", uses=f"ReduceSum Sub {_USES}", when=lambda x, axes: x.rank >= 0 < _count(axes)
)
def unsqueeze_by_reshape(x: Expr, axes: Expr) -> Expr:
    rank = x.rank + _count(axes)
    every = x.constant(range(rank), INT64)
    is_earlier = from_front(axes, rank) < every.unsqueeze(1)
    sources = every + 1 - op.ReduceSum(is_earlier.cast(INT64), axes=[1], keepdims=0)
    sizes = x.vector(1, *map(x.size, range(x.rank)))
    return x.reshape_to(
        *_sizes(op.Gather(sizes, (_places(axes, rank) > 0).where(0, sources)), rank)
    )


def _has_fourth_as_axes(
    x: Expr, first: Expr, second: Expr | None = None, axes: Expr | None = None
) -> bool:
    return _has_listed_axes(x, axes)


@decomposition(
    "Slice", since=11, uses=f"Slice {_USES}", lifts="constant axes", when=_has_fourth_as_axes
)
def slice_every_axis(
    x: Expr, starts: Expr, ends: Expr, axes: Expr, steps: Expr | None = None
) -> Expr:
    places = _places(axes, x.rank)
    # A far end that a consumer with 32-bit integers can hold too. INT_MAX itself is disputed.
    bounds = _spread(starts, places, 0), _spread(ends, places, np.iinfo(np.int32).max - 1)
    strides = None if steps is None else _spread(steps, places, 1)
    return op.Slice(x, *bounds, starts.constant(range(x.rank)), strides)


@decomposition(
    "Pad", since=18, uses=f"Pad Slice {_USES}", lifts="constant axes", when=_has_fourth_as_axes
)
def pad_listed_axes(x: Expr, pads: Expr, value: Expr | None, axes: Expr, *, mode: str) -> Expr:
    places, count = _places(axes, x.rank), _count(axes)
    sides = (_spread(pads.slice(0, start, start + count), places, 0) for start in (0, count))
    return op.Pad(x, op.Concat(*sides, axis=0), value, mode=mode)


@decomposition(
    "CumSum",
    uses=f"CumSum Sub {_USES}",
    lifts="constant unit-axis",
    when=lambda x, axis: x.rank > 0 and axis.elements is None,
)
def cum_sum_of_middle_axis(x: Expr, axis: Expr, **attributes: Any) -> Expr:
    """Merges the axes before the chosen one, and those after it."""
    return op.CumSum(x.reshape_to(*sizes_around(x, axis)), x.index(1), **attributes).reshape_like(x)


@_run_time(
    "Split", uses="Add Gather Concat Slice Unsqueeze", when=lambda x, split: split.elements is None
)
def split_by_slices(x: Expr, split: Expr, *, site: Site, axis: int) -> Sequence[Expr]:
    ends: list[Size] = [0, *itertools.accumulate(_sizes(split, len(site.node.outputs)))]
    return [x.slice(axis, start, end) for start, end in itertools.pairwise(ends)]
