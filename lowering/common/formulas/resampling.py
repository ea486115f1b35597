"""Where Resize reads, and how it weighs what it finds there."""

from __future__ import annotations

from lowering.common.errors import Unsupported
from lowering.common.formulas.operands import T

# ONNX Runtime takes a coordinate this near to a half for a tie that rounding has moved.
TIE = 1e-6
TRANSFORMATIONS = (
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
)


def coordinates(
    transformation: str, place: T, size: T, count: T, scale: T, crop: tuple[T, T] | None
) -> T:
    """Returns where each `place` of a resized axis lies in the input, rounded as in ONNX Runtime.

    The axis goes from `size` elements to `count`. `crop` has the ends of the region of interest.
    """
    centred = (place + 0.5) / scale - 0.5
    match transformation:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            offset = size / 2 * (1 - count / (scale * size))
            return offset + (place + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return (count > 1).where(centred, 0)
        case "tf_half_pixel_for_nn":
            return (place + 0.5) / scale
        case "asymmetric":
            return place / scale
        case "align_corners":
            return place * (size - 1) / (count - 1).maximum(1)
        case "tf_crop_and_resize" if crop:
            start, end = crop
            spread = start * (size - 1) + place * (end - start) * (size - 1) / (count - 1)
            return (count > 1).where(spread, 0.5 * (start + end) * (size - 1))
    raise Unsupported(f"'{transformation}' is not a transformation that ONNX defines")


def linear_weight(distance: T) -> T:
    """Returns the tent kernel at a distance that is not negative."""
    return (1 - distance).maximum(0)


def cubic_weight(distance: T, a: float) -> T:
    """Returns Keys' kernel at a distance that is not negative."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return (distance < 1).where(near, (distance < 2).where(far, 0))
