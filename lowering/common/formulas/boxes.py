"""The geometry of boxes, rounded as in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.formulas.operands import T


def spans(numbers: Sequence[T], center_point_box: int) -> list[tuple[T, T]]:
    """Returns the low and the high end along each axis, from the four numbers of a box."""
    pairs = zip(numbers[:2], numbers[2:], strict=True)
    if center_point_box:
        return [(centre - extent / 2, centre + extent / 2) for centre, extent in pairs]
    return [((a < b).where(a, b), (a < b).where(b, a)) for a, b in pairs]


def area(box: Sequence[tuple[T, T]]) -> T:
    (top, bottom), (left, right) = box
    return (bottom - top) * (right - left)


def overlap(box: Sequence[tuple[T, T]], other: Sequence[tuple[T, T]], areas: T) -> T:
    """Returns the intersection over the union. `areas` is the sum of the two boxes' own.

    It is 0 or NaN for a box that is empty or holds a NaN, and so above no threshold.
    """
    height, width = (
        (high.minimum(other_high) - low.maximum(other_low)).maximum(0)
        for (low, high), (other_low, other_high) in zip(box, other, strict=True)
    )
    shared = height * width
    return shared / (areas - shared)


def sample_place(start: T, step: T, number: T, sample: T, samples: T) -> T:
    """Returns where RoiAlign takes one of the `samples` of the bin with this `number`."""
    return start + number * step + (sample + 0.5) * step / samples
