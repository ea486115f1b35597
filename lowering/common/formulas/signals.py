"""Windows, and the filters of a mel spectrogram."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lowering.common.formulas.operands import T

HANN, BLACKMAN = (0.5, -0.5), (0.42, -0.5, 0.08)
# From opset 29 on, these are attributes, with other defaults.
HAMMING_ALPHA, HAMMING_BETA = 25 / 46, 21 / 46


def cosine_sum(weights: Sequence[float], places: T, period: T | float, cos: Callable[[T], T]) -> T:
    """Returns a window whose k-th weight is that of k cycles in a period."""
    angles = places * math.tau / period
    total = weights[0] + weights[1] * cos(angles)
    for multiple, weight in enumerate(weights[2:], 2):
        total = total + weight * cos(angles * multiple)
    return total


def mel_corners(
    steps: T,
    count: T | float,
    edges: Sequence[T],
    log10: Callable[[T], T],
    exp10: Callable[[T], T],
) -> T:
    """Returns the frequencies of `count` corners, which `steps` numbers.

    The operations are ONNX Runtime's own, since a floor then makes the last bit count.
    """
    low, high = (2595 * log10(1 + hertz / 700) for hertz in edges)
    return 700 * (exp10((low + (high - low) / count * steps) / 2595) - 1)


def triangles(bins: T, left: T, peak: T, right: T) -> T:
    """Returns filters that rise from 0 at `left` to 1 at `peak`, and fall to 0 at `right`."""
    foot = (bins < peak).where(left, right)
    slope = (bins - foot) / (peak - foot)
    return bins.eq(peak).where(1, (bins > left).where((bins < right).where(slope, 0), 0))
