"""Cumulative sums and products without a loop."""

from __future__ import annotations

from lowering.common.errors import Unsupported
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor


def cumulative(combine: str, x: Tensor, axis: Dim, exclusive: int, reverse: int) -> Tensor:
    """Hillis and Steele's scan: each step doubles the number of terms in every total."""
    if not isinstance(axis, int):
        raise Unsupported("the axis is not constant")
    axis, nothing = x.axis(axis), 0 if combine == "add" else 1
    if not isinstance(count := x.shape[axis], int):
        raise Unsupported("the axis has no static size")

    def shifted(y: Tensor, distance: int) -> Tensor:
        none, amounts = [0] * x.rank, [distance if each == axis else 0 for each in range(x.rank)]
        if reverse:
            return y.slice(axis, distance, count - distance).pad(none, amounts, nothing)
        return y.slice(axis, 0, count - distance).pad(amounts, none, nothing)

    y = shifted(x, 1) if exclusive and count else x
    for step in range(max(count - 1, 0).bit_length()):
        y = y.apply(combine, shifted(y, 2**step))
    return y
