"""Convolutions with the channels last: whether that pays, and as which op."""

from __future__ import annotations

import enum

from lowering.core import sizes
from lowering.core.builder import Window
from lowering.core.tensor import Tensor
from lowering.linalg.contractions import Contractions, steps, visited

_PLAIN = {1: "conv_1d_nwc_wcf", 2: "conv_2d_nhwc_hwcf", 3: "conv_3d_ndhwc_dhwcf"}
_DEPTHWISE = {1: "depthwise_conv_1d_nwc_wc", 2: "depthwise_conv_2d_nhwc_hwc"}

_TILE_WIDTHS, _MANY_FILTERS, _FEW_CHANNELS = range(4, 9), 256, 8
# Too few multiplications to matter, and too many elements to copy.
_MIN_PRODUCTS, _MAX_COPIED = 2**20, 2**26


class Method(enum.Enum):
    NAMED_OP = enum.auto()
    # A matrix product, with a row for each window.
    PRODUCT = enum.auto()


def choose(
    x: Tensor, weights: Tensor, window: Window, groups: int, is_channels_last: bool
) -> Method | None:
    """None leaves the channels first. The operands are as ONNX has them.

    IREE fuses a transpose into a named op, which then takes 30 times as long. So it is a product
    that brings an image's channels last: its windows are copied anyway.
    """
    filters, depth, *kernel = weights.shape
    if groups > 1:
        is_depthwise = depth == 1 and filters == groups and len(kernel) in _DEPTHWISE
        return Method.NAMED_OP if is_depthwise and is_channels_last else None
    has_named_op = is_channels_last and len(kernel) in _PLAIN
    if is_channels_last and sizes.product(kernel) == 1:
        return Method.PRODUCT
    if _can_copy(x, weights, window) and not (has_named_op and _tiles_well(weights, window)):
        return Method.PRODUCT
    return Method.NAMED_OP if has_named_op else None


def _can_copy(x: Tensor, weights: Tensor, window: Window) -> bool:
    """Whether a copy of every window is worth making, and of a size that memory can take."""
    filters, depth, *kernel = weights.shape
    batch = x.shape[0] if isinstance(x.shape[0], int) else 1
    copied = sizes.product([batch, *window.positions, *kernel, depth])
    if isinstance(copied, int) and isinstance(filters, int):
        return copied * filters >= _MIN_PRODUCTS and copied <= _MAX_COPIED
    is_thin = len(kernel) == 1 or sizes.less(depth, _FEW_CHANNELS) == 1
    return isinstance(weights.size, int) and is_thin


def _tiles_well(weights: Tensor, window: Window) -> bool:
    """Compilers are good at a planar convolution whose width divides into register tiles.

    On any other, IREE takes 5 to 40 times as long as on the product. With many filters the product
    wins too, since its weights are packed and the copy is small beside it.
    """
    width = window.positions[-1]
    divides = isinstance(width, int) and any(width % tile == 0 for tile in _TILE_WIDTHS)
    return weights.rank == 4 and divides and sizes.less(weights.shape[0], _MANY_FILTERS) == 1


def convolve(
    contractions: Contractions, method: Method, x: Tensor, weights: Tensor, window: Window
) -> Tensor:
    """Of `[N, *spatial, C]` by `[*kernel, depth, filters]`."""
    *kernel, depth, filters = weights.shape
    if method is Method.PRODUCT:
        rows = visited(x, window, 1) if sizes.product(kernel) == 1 else _patches(x, window)
        return rows @ weights.reshape([sizes.product(kernel) * depth, filters])
    shape = (x.shape[0], *window.positions, filters)
    if depth == 1 and x.shape[-1] == filters and len(kernel) in _DEPTHWISE:
        name, weights = _DEPTHWISE[len(kernel)], weights.squeeze(-2)
    else:
        name = _PLAIN[len(kernel)]
    return contractions.named(name, x, weights, shape, **steps(window))


def _patches(x: Tensor, window: Window) -> Tensor:
    """Each window as a row. IREE vectorizes a gather, and not an indexing map."""
    rank, arange = len(window.kernel), x.builder.arange
    spread, places = x.unsqueeze(range(1 + rank, 1 + 2 * rank)), {}
    for axis, (kernel, stride, dilation, count) in enumerate(zip(*window, strict=True), 1):
        start = arange(count).along(axis, spread.rank) * stride
        places[axis] = start + arange(kernel).along(axis + rank, spread.rank) * dilation
    depth = sizes.product(window.kernel) * x.shape[-1]
    return spread.gather(places).reshape([x.shape[0], *window.positions, depth])
