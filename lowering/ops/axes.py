"""Axes that are known only at run time. Every rank is static."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.core import sizes
from lowering.core.builder import Builder
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor


def static(axes: Sequence[Dim]) -> list[int] | None:
    known = [axis for axis in axes if isinstance(axis, int)]
    return known if len(known) == len(axes) else None


def from_front(builder: Builder, axes: Sequence[Dim], rank: int) -> list[Dim]:
    for axis in axes:
        is_within = sizes.minimum(sizes.less(-rank - 1, axis), sizes.less(axis, rank))
        builder.require(is_within, f"an axis is out of range for rank {rank}")
    return [sizes.select(sizes.less(axis, 0), axis + rank, axis) for axis in axes]


def marks(builder: Builder, axes: Sequence[Dim], rank: int) -> list[Dim]:
    """Returns, for each of `rank` axes, 1 if it is listed and else 0."""
    return spread(builder, axes, [1] * len(axes), [0] * rank)


def marks_of(axes: Tensor, rank: int) -> list[Dim]:
    """As `marks`, for axes whose number need not be static."""
    listed = axes.reshape([axes.size, 1]).checked(-rank, rank - 1, "an axis is out of range")
    return (listed < 0).where(listed + rank, listed).eq(axes.builder.arange(rank)).max(0).sizes()


def spread(
    builder: Builder, axes: Sequence[Dim], given: Sequence[Dim], defaults: Sequence[Dim]
) -> list[Dim]:
    """Returns one value for every axis: the given one for those that are listed."""
    values = list(defaults)
    for axis, value in zip(from_front(builder, axes, len(values)), given, strict=True):
        values = [sizes.select(sizes.equal(axis, i), value, old) for i, old in enumerate(values)]
    return values


def without(dims: Sequence[Dim], marked: Sequence[Dim], count: int) -> list[Dim]:
    """Returns the dimensions that are not marked, given that `count` are."""
    kept: list[Dim] = [1] * (len(dims) - count)
    for axis, (dim, mark) in enumerate(zip(dims, marked, strict=True)):
        place = sizes.select(mark, -1, axis - sizes.total(marked[:axis]))
        kept = [sizes.select(sizes.equal(place, i), dim, old) for i, old in enumerate(kept)]
    return kept


def with_ones(dims: Sequence[Dim], marked: Sequence[Dim]) -> list[Dim]:
    """Returns a 1 at each marked place, and the dimensions in order at the others."""
    result = []
    for place, mark in enumerate(marked):
        source = place - sizes.total(marked[:place])
        dim: Dim = 1
        for axis, candidate in enumerate(dims):
            dim = sizes.select(sizes.equal(source, axis), candidate, dim)
        result.append(sizes.select(mark, 1, dim))
    return result
