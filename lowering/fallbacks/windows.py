"""The windows of a convolution or a pool, as one gather for each axis."""

from __future__ import annotations

from lowering.core.builder import Window
from lowering.core.tensor import Tensor


def windows(x: Tensor, window: Window) -> Tensor:
    rank = len(window.kernel)
    for axis, (kernel, stride, dilation, count) in reversed(
        [*enumerate(zip(*window, strict=True))]
    ):
        starts = x.builder.arange(count).unsqueeze([1]) * stride
        x = x.take(2 + axis, starts + x.builder.arange(kernel) * dilation)
    return x.transpose([0, 1, *range(2, 2 + 2 * rank, 2), *range(3, 2 + 2 * rank, 2)])
