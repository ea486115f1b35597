"""Sampling an image at the places in a grid, and making such a grid."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowering.common.dtypes import FLOATS
from lowering.common.formulas.grids import FARTHEST, grid_place, grid_unit
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard import _taps as taps
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.decompositions.standard._faults import finite_guard
from onnx_norm.decompositions.standard._windows import listed_size
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

_TAPS: dict[str, Callable[[Expr], taps.Taps]] = {
    "linear": taps.linear_taps,
    "cubic": taps.cubic_taps,
}
# Each corner of a sample takes five nodes, and a cubic one has 4 to the power of its rank.
_MOST_AXES = {"nearest": 8, "linear": 8, "cubic": 4}


def _is_defined(x: Expr, grid: Expr, *, mode: str, padding_mode: str) -> bool:
    fits = x.rank == grid.rank and 0 < x.rank - 2 <= _MOST_AXES.get(mode.removeprefix("bi"), 0)
    is_typed = mode == "nearest" or x.dtype in FLOATS
    is_padded = padding_mode in ("zeros", "border", "reflection")
    return fits and is_typed and is_padded and taps.is_indexable(x)


@decomposition(
    "GridSample", uses=f"{taps.TAP_USES} Div Neg Round", grade=Grade.ROUNDING, when=_is_defined
)
def grid_sample_by_taps(
    x: Expr, grid: Expr, *, mode: str, padding_mode: str, align_corners: int
) -> Expr:
    """Gathers each corner of every sample, and adds them up with their weights.

    It takes five nodes for each corner, and memory for three results and a copy of the input.
    """
    pixels, images, grid = taps.Pixels(x.widened()), taps.each_image(x, x.rank - 1), grid.widened()
    # The grid lists the innermost axis first.
    units = (grid.at(x.rank - 1, entry) for entry in reversed(range(x.rank - 2)))
    sizes = [taps.int32(x, size) for size in pixels.sizes]
    places = [
        grid_place(unit, size.cast(grid.dtype), align_corners)
        for unit, size in zip(units, sizes, strict=True)
    ]

    def padded(axis: int, index: Expr) -> Expr:
        if padding_mode == "reflection":
            return _reflected(index, sizes[axis], align_corners)
        return taps.clamped(index, 0, sizes[axis] - 1) if padding_mode == "border" else index

    if mode == "nearest":
        nearest = [padded(n, taps.to_index(op.Round(place))) for n, place in enumerate(places)]
        y = pixels.at(images, nearest)
    else:
        near = enumerate(map(_TAPS[mode.removeprefix("bi")], places))
        y = pixels.interpolated(images, [t._replace(indices=padded(n, t.indices)) for n, t in near])
    return taps.channels_first(y).cast(x.dtype)


@finite_guard("GridSample", uses="Abs GridSample Less Where")
def finite_grid(x: Expr, grid: Expr, **attributes: Any) -> Expr:
    """As in ONNX Runtime, a place that can be no index reads the low edge."""
    is_near = abs(grid.widened()) < FARTHEST
    return op.GridSample(x, is_near.where(grid, -1), **attributes)


def _reflected(index: Expr, size: Expr, align_corners: int) -> Expr:
    """Mirrors at the outer elements: at their centres with `align_corners`, else their edges."""
    repeats = 0 if align_corners else 1
    period = op.Max(2 * (size + (repeats - 1)), 1)
    distance = op.Max(index, -repeats - index)
    folded = distance - distance // period * period
    return op.Min(folded, period - repeats - folded)


def _spatial_rank(theta: Expr, size: Expr) -> int:
    """Returns 0 if it is not known."""
    _, rows, columns = theta.dims if theta.dims and theta.rank == 3 else [None] * 3
    [length] = size.dims if size.dims and size.rank == 1 else [None]
    return rows or (columns or 1) - 1 or (length or 2) - 2


@decomposition(
    "AffineGrid",
    types=FLOATS,
    uses="Add Div Gather Greater Mul Range Sub Unsqueeze Where",
    grade=Grade.ROUNDING,
    widen=True,
    when=lambda theta, size: _spatial_rank(theta, size) > 0,
)
def affine_grid(theta: Expr, size: Expr, *, align_corners: int) -> Expr:
    """Adds a column of theta for each axis, times the units along it. It takes 12 nodes an axis."""
    rank = _spatial_rank(theta, size)
    columns = theta.unsqueeze(*range(1, rank + 1))
    grid = columns.at(rank + 2, rank)
    for axis in range(rank):
        count = listed_size(size, 2 + axis)
        place, extent = (n.cast(theta.dtype) for n in (theta.arange(count), theta.index(count)))
        unit = along(grid_unit(place, extent, align_corners), 1 + axis, rank + 2)
        grid = grid + columns.at(rank + 2, rank - 1 - axis) * unit
    return grid
