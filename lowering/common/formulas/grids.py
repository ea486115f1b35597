"""Between places in an image and a grid's units, which go from -1 to 1 across it."""

from __future__ import annotations

from lowering.common.formulas.operands import T

# ONNX Runtime cannot make an index of a place beyond this.
FARTHEST = 2.0**62


def grid_place(unit: T, size: T, align_corners: int) -> T:
    """Returns where GridSample reads. As in ONNX Runtime, NaN and infinity read the low edge."""
    place = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
    magnitude = (place < 0).where(-place, place)
    return (magnitude < FARTHEST).where(place, 0 if align_corners else -0.5)


def grid_unit(place: T, size: T, align_corners: int) -> T:
    """Returns AffineGrid's unit for a place. An aligned single element lies at 1."""
    if align_corners:
        return 1 - 2 * (size - 1 - place) / (size > 1).where(size - 1, 1)
    return (2 * place + 1) / size - 1
