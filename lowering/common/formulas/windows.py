"""The geometry of a sliding window, along one axis.

A size is an integer of any kind: a number, a NumPy array with one for each axis, or either
package's run-time size. Python's types cannot say how those mix, hence `Any`.
"""

from __future__ import annotations

from typing import Any, TypeAlias

Integer: TypeAlias = Any


def reach(taps: Integer, dilation: Integer) -> Integer:
    """Returns how many elements a window covers, from its first tap to its last."""
    return (taps - 1) * dilation + 1


def span(count: Integer, stride: Integer, reach: Integer) -> Integer:
    """Returns how many elements `count` windows cover."""
    return (count - 1) * stride + reach


def same_padding(size: Integer, stride: int, reach: Integer) -> Integer:
    """Returns the padding for ceil(size / stride) windows, negative if input is left over."""
    if stride == 1:
        return reach - 1
    return span((size + (stride - 1)) // stride, stride, reach) - size


def split_padding(total: Integer, auto_pad: str) -> tuple[Integer, Integer]:
    """Returns the padding before and after. Only SAME_UPPER puts an odd element after."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before
