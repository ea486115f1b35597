"""Convolution and pooling, in any rank."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lowering import sizes
from lowering.builder import Window
from lowering.dtypes import extremes
from lowering.errors import Unsupported
from lowering.registry import rule
from lowering.sizes import Dim
from lowering.tensor import Operand, Tensor


@dataclass(frozen=True)
class Sliding:
    """A kernel's way over an input, with the padding that it needs."""

    window: Window
    before: Sequence[Dim]
    after: Sequence[Dim]
    # How far past `after` the last window reaches in ceil mode.
    overhang: Sequence[Dim]

    def pad(self, x: Tensor, fill: Operand = 0) -> Tensor:
        after = [a + b for a, b in zip(self.after, self.overhang, strict=True)]
        return x.pad([0, 0, *self.before], [0, 0, *after], fill)


def sliding(
    x: Tensor,
    kernel: Sequence[Dim],
    auto_pad: str,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    ceil_mode: int = 0,
) -> Sliding:
    rank = len(kernel)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    if (x.rank - 2, len(strides), len(dilations), len(pads) / 2) != (rank,) * 4 or min(pads) < 0:
        raise Unsupported("the kernel, strides, dilations or pads do not suit the input")
    rows = []
    for axis, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        reach = (kernel[axis] - 1) * dilations[axis] + 1
        before: Dim = pads[axis]
        after: Dim = pads[rank + axis]
        if auto_pad.startswith("SAME"):
            count = sizes.ceil_divide(size, stride)
            missing = sizes.maximum((count - 1) * stride + reach - size, 0)
            before = missing // 2 if auto_pad == "SAME_UPPER" else missing - missing // 2
            after = missing - before
        elif ceil_mode:
            count = sizes.ceil_divide(before + size + after - reach, stride) + 1
            # A window may not start in the padding at the end.
            count = sizes.minimum(count, sizes.ceil_divide(before + size, stride))
        else:
            count = (before + size + after - reach) // stride + 1
        x.builder.require(sizes.less(-1, count), "the kernel is larger than the padded input")
        needed = (count - 1) * stride + reach - (before + size + after)
        rows.append(
            (sizes.maximum(count, 0), before, after, sizes.maximum(needed, 0) if ceil_mode else 0)
        )
    positions, befores, afters, overhangs = zip(*rows, strict=True)
    return Sliding(Window(kernel, strides, dilations, positions), befores, afters, overhangs)


@rule("Conv", widen=True)
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    x.builder.require(
        sizes.equal(x.shape[1], weights.shape[1] * group), "the channels do not match"
    )
    way = sliding(x, weights.shape[2:], auto_pad, pads, strides, dilations)
    y = x.builder.convolve(way.pad(x), weights, way.window, group)
    return y if bias is None else y + bias.along(1, y.rank)


@rule("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
) -> Tensor:
    way = sliding(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    patches = x.builder.windows(way.pad(x, extremes(x.dtype)[0]), way.window)
    return patches.max(range(x.rank, patches.rank))


@rule("GlobalAveragePool", widen=True)
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(range(2, x.rank), keepdims=True)


@rule("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(range(2, x.rank), keepdims=True)
