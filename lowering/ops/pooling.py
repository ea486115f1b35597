"""Pooling, in any rank, and what else reduces over a sliding window."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowering.common.dtypes import FLOATS, extremes
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.registry import Site, Sizes, rule
from lowering.core.tensor import Tensor
from lowering.ops.convolution import Sliding, geometry, sliding
from lowering.ops.layout import checked_shape

_DISPUTED_DIVISOR = (
    "ONNX and ONNX Runtime disagree on count_include_pad for a dilated window past the padding"
)


def _window_sums(x: Tensor, way: Sliding) -> Tensor:
    patches = x.builder.windows(way.pad(x), way.window)
    return patches.sum(range(x.rank, patches.rank))


@rule("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    site: Site,
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
) -> list[Tensor]:
    way = sliding(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    patches = x.builder.windows(way.pad(x, extremes(x.dtype)[0]), way.window)
    y = patches.max(range(x.rank, patches.rank))
    if site.results == 1:
        return [y]
    first = _first_places(x, way, patches, y)
    if storage_order:
        first = _column_major(first, x)
    plane = y.positions(0) * x.shape[1] + y.positions(1)
    return [y, plane * sizes.product(x.shape[2:]) + first]


def _first_places(x: Tensor, way: Sliding, patches: Tensor, greatest: Tensor) -> Tensor:
    """Returns where each window first has its maximum, as a row-major index into its plane."""
    found = patches.eq(greatest.along(0, patches.rank))
    if x.dtype in FLOATS:
        found = found | patches.ne(patches)
    flat = x.builder.arange(1)
    for axis, size in enumerate(x.shape[2:]):
        place = patches.positions(2 + axis) * way.window.strides[axis] - way.before[axis]
        place = place + patches.positions(x.rank + axis) * way.window.dilations[axis]
        found = found & (place >= 0) & (place < size)
        flat = flat * size + place
    return found.where(flat, sizes.product(x.shape[2:])).min(range(x.rank, patches.rank))


def _column_major(flat: Tensor, x: Tensor) -> Tensor:
    result = flat.lift(0)
    for size in reversed(x.shape[2:]):
        divisor = sizes.maximum(size, 1)
        result, flat = result * size + flat.apply("rem", divisor), flat / divisor
    return result


@rule("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Sizes | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    rank = len(kernel_shape)
    pads, strides, _ = geometry(x, rank, "NOTSET", pads, strides, None)
    inferred = [
        (size - 1) * strides[axis] + kernel_shape[axis] - pads[axis] - pads[rank + axis]
        for axis, size in enumerate(x.shape[2:])
    ]
    shape = checked_shape(x.builder, output_shape or [*x.shape[:2], *inferred])
    size = sizes.product(shape)
    indices = indices.checked(0, size - 1, "an index is out of range")
    return x.lift(0).broadcast([size]).scatter([indices], x).reshape(shape)


@rule("AveragePool", widen=True)
def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    way = sliding(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    return _window_sums(x, way) / window_sizes(x, way, count_include_pad).cast(x.dtype)


def window_sizes(x: Tensor, way: Sliding, count_include_pad: int) -> Tensor:
    """Returns what AveragePool divides each sum by."""
    count = x.builder.arange(1) + 1
    for axis, (kernel, stride, dilation, positions) in enumerate(zip(*way.window, strict=True)):
        before, after = way.before[axis], way.after[axis]
        if way.overhang[axis] == 0 and (count_include_pad or before == after == 0):
            count = count * kernel
            continue
        low, high = before, before + x.shape[2 + axis]
        if count_include_pad:
            # ONNX Runtime and PyTorch do not count what ceil mode adds, and ONNX's evaluator does.
            # With dilations, which PyTorch lacks, no exporter shows which is meant.
            low, high = 0, high + after
            is_settled = 1 if dilation == 1 else sizes.equal(way.overhang[axis], 0)
            x.builder.require(is_settled, _DISPUTED_DIVISOR)
        start = x.builder.arange(positions).along(2 + axis, x.rank) * stride
        taps_below_low, taps_below_high = (
            ((end - start + (dilation - 1)) / dilation).maximum(0).minimum(kernel)
            for end in (low, high)
        )
        count = count * (taps_below_high - taps_below_low)
    return count.maximum(1)


def _norm(x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    if p <= 0:
        raise Unsupported("p is not positive")
    if p == 1:
        return total(x.abs())
    return total(x * x).sqrt() if p == 2 else total(x.abs().apply("pow", p)).apply("pow", 1 / p)


@rule("LpPool", widen=True)
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    p: float,
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    way = sliding(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    return _norm(x, p, lambda powers: _window_sums(powers, way))


@rule("GlobalLpPool", widen=True)
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    return _norm(x, p, lambda powers: powers.sum(range(2, x.rank), keepdims=True))


@rule("GlobalAveragePool", widen=True)
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(range(2, x.rank), keepdims=True)


@rule("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(range(2, x.rank), keepdims=True)


@rule("LRN", widen=True)
def local_response_norm(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    # With a new axis in front of them, the channels are the first spatial axis.
    squares = (x * x).unsqueeze([1])
    way = sliding(squares, [size, *[1] * (x.rank - 2)], "SAME_UPPER", None, None, None)
    sums = _window_sums(squares, way).reshape(x.shape)
    return x / (bias + alpha / size * sums).apply("pow", beta)
