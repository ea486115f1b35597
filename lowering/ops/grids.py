"""Sampling an image at the places in a grid, and making such a grid."""

from __future__ import annotations

from lowering.common.errors import Unsupported
from lowering.common.formulas.grids import grid_place, grid_unit
from lowering.core.registry import Sizes, rule
from lowering.core.tensor import Tensor
from lowering.ops import taps
from lowering.ops.layout import checked_shape


@rule("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    rank = x.rank - 2
    if grid.rank != x.rank or rank < 1:
        raise Unsupported("the grid does not suit the input")
    grid = grid.widened().reshape([x.shape[0], *grid.shape[1:-1], rank]).unsqueeze([1])
    neighbours = {}
    for axis, size in enumerate(x.shape[2:], 2):
        unit = grid.at(-1, x.rank - 1 - axis)  # The grid lists the innermost axis first.
        place = grid_place(unit, unit.lift(size), align_corners)
        neighbours[axis] = taps.padded(_taps(place, mode), size, padding_mode, align_corners)
    if mode != "nearest":
        y = taps.interpolate(taps.real(x), neighbours)
        return taps.saturated(y, x)
    y = x.gather({axis: tap.place for axis, (tap,) in neighbours.items()})
    for (tap,) in neighbours.values():
        y = y if tap.inside is None else tap.inside.where(y, 0)
    return y


def _taps(place: Tensor, mode: str) -> list[taps.Tap]:
    if mode == "nearest":
        return [taps.Tap(taps.to_index(place.apply("round")), place.lift(1))]
    if mode in ("linear", "bilinear"):
        return taps.linear_taps(place)
    if mode in ("cubic", "bicubic"):
        return taps.cubic_taps(place)
    raise Unsupported(f"'{mode}' is not a mode that ONNX defines")


@rule("AffineGrid", widen=True)
def affine_grid(theta: Tensor, size: Sizes, *, align_corners: int) -> Tensor:
    batch, _, *spatial = checked_shape(theta.builder, size)
    rank = len(spatial)
    theta = theta.reshape([batch, *[1] * rank, rank, rank + 1])
    grid = theta.at(-1, rank)
    for axis, count in enumerate(spatial):
        place = theta.builder.arange(count).cast(theta.dtype).along(1 + axis, grid.rank)
        unit = grid_unit(place, place.lift(count), align_corners)
        grid = grid + theta.at(-1, rank - 1 - axis) * unit
    return grid
