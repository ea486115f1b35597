"""Matrix products, convolutions and pools. Those of integers are done in bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import FLOATS, INT8, INT32
from lowering.common.errors import Unsupported
from lowering.common.intervals import INT32_RANGE, Interval
from lowering.core.builder import Window
from lowering.core.scopes import Table
from lowering.core.tensor import Tensor, concat
from lowering.mlir.bindings import Value
from lowering.mlir.module import element_name, integer_array
from lowering.tosa import bounds, views
from lowering.tosa.emitter import MAX_KERNEL, storage
from lowering.tosa.integers import from_words, words
from lowering.tosa.native import recall
from lowering.tosa.views import Static, array_of, bounds_of

_BYTE = Interval.of_type(INT8)
# Three slices and a convolution.
_STEPS_FOR_A_GROUP = 4
_MAX_DEPTHWISE_STRIDE = 3  # On an Ethos-U.


class _Factor(NamedTuple):
    """It stands for `elements - zero`."""

    elements: Tensor
    zero: int = 0

    def zero_point(self) -> Value:
        return views.emitter_of(self.elements).zero_point(self.elements.dtype, self.zero)


class Padding(NamedTuple):
    """Around the spatial axes."""

    before: Static
    after: Static


class Padded(NamedTuple):
    """A pad's result and its operands. Holding the result keeps its id its own."""

    result: views.Held
    x: Tensor
    before: Static
    after: Static
    fill: Tensor


# By the id of the result's handle, which may be an array.
PADS = Table[int, Padded]()


def matmul(a: Tensor, b: Tensor) -> Tensor:
    def product(left: _Factor, right: _Factor, dtype: DataType) -> Tensor:
        x, y = (each.elements.unsqueeze([0] * (3 - a.rank)) for each in (left, right))
        shape = views.static((*x.shape[:2], y.shape[2]))
        operands = views.value(x), views.value(y), left.zero_point(), right.zero_point()
        source = views.emitter_of(a).tosa("matmul", dtype, shape, *operands)
        return views.result(a, source, dtype, shape).reshape([*a.shape[:-1], b.shape[-1]])

    if a.dtype in FLOATS:
        return product(_Factor(a), _Factor(b), a.dtype)
    return _in_bytes(lambda x, y: product(x, y, INT32), a, b, views.static(a.shape)[-1])


def _in_bytes(
    product: Callable[[_Factor, _Factor], Tensor], a: Tensor, b: Tensor, depth: int
) -> Tensor:
    """A product of integers, which sums `depth` terms, as a sum of products of their bytes."""
    total = a.builder.constant(0, INT32)
    for i, (x, x_bounds) in enumerate(_bytes(words(a))):
        for j, (y, y_bounds) in enumerate(_bytes(words(b))[: 4 - i]):
            if not (known := _sum_bounds(x_bounds, y_bounds, depth)) <= INT32_RANGE:
                raise Unsupported(f"a sum of {depth} products of bytes can overflow in TOSA")
            part = views.relabelled(product(x, y), INT32, known)
            total += part << 8 * (i + j) if i + j else part
    return from_words(total, a.dtype, _sum_bounds(bounds_of(a), bounds_of(b), depth))


def _sum_bounds(a: Interval, b: Interval, depth: int) -> Interval:
    return Interval.around([0, *(depth * end for end in bounds.after("mul", 64, a, b))])


def _bytes(x: Tensor) -> list[tuple[_Factor, Interval]]:
    """The digits of an int32 in base 256, lowest first, each with its bounds."""
    known = Interval.around([0, *bounds_of(x)])
    if (found := recall(x, "bytes")) is not None and _BYTE.low <= found[1] <= _BYTE.high:
        return [(_Factor(*found), known)]
    if known.high - known.low > 255:
        return _bytes(x & 255) + _bytes(x >> 8)
    zero = 0 if known <= _BYTE else _BYTE.low - known.low
    if (array := array_of(x)) is not None:  # Outside the budget: a weight is narrowed in any case.
        narrow = (views.without_repeats(array) + zero).astype(np.int8)
        return [(_Factor(views.constant(x, np.broadcast_to(narrow, array.shape)), zero), known)]
    return [(_Factor((x + zero).cast(INT8), zero), known)]


def can_convolve(weights: Tensor, groups: int) -> bool:
    """TOSA has no grouped convolution, so groups are unrolled."""
    steps = views.emitter_of(weights).budget.steps
    return not _is_by_group(weights, groups) or groups * _STEPS_FOR_A_GROUP <= steps


def _is_by_group(weights: Tensor, groups: int) -> bool:
    is_depthwise = weights.shape[1] == 1 and weights.rank < 5
    return groups > 1 and not is_depthwise


def convolve(
    x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None
) -> Tensor:
    """In one, two or three dimensions."""
    x, padding = _unpadded(x, window)
    if x.dtype in FLOATS:
        return _convolve(_Factor(x), _Factor(weights), bias, window, padding, groups)
    depth = math.prod(views.static(weights.shape[1:]))
    y = _in_bytes(lambda a, b: _convolve(a, b, None, window, padding, groups), x, weights, depth)
    if bias is None:
        return y
    total = bounds.after("add", 64, bounds_of(y), bounds_of(bias))
    factors = [*_bytes(words(x)), *_bytes(words(weights))]
    if len(factors) > 2 or not total <= INT32_RANGE:
        return y + bias.along(1, y.rank)
    y = _convolve(factors[0][0], factors[1][0], words(bias), window, padding, groups)
    return from_words(y, x.dtype, total)


def _unpadded(x: Tensor, window: Window) -> tuple[Tensor, Padding]:
    """Undo a padding with zeros, which the op can do itself."""
    found = PADS.of(views.emitter_of(x).scopes).get(id(x.handle))
    if found is not None:
        _, inner, before, after, fill = found
        is_zero = (element := array_of(fill)) is not None and element == 0
        starts_inside = all(a < n for a, n in zip(before[2:], _extents(window), strict=True))
        is_spatial = not any((*before[:2], *after[:2])) and max(*before, *after) <= MAX_KERNEL
        if is_zero and starts_inside and is_spatial and 0 not in inner.shape:
            return fitted(inner, before[2:], window)
    return fitted(x, (0,) * (x.rank - 2), window)


def _extents(window: Window) -> Static:
    """How much of each padded axis the windows cover."""
    return views.static(
        (count - 1) * stride + (kernel - 1) * dilation + 1
        for kernel, stride, dilation, count in zip(*window, strict=True)
    )


def fitted(x: Tensor, before: Static, window: Window) -> tuple[Tensor, Padding]:
    """TOSA wants the last window to end just where the padding does."""
    after = []
    for axis, (start, extent) in enumerate(zip(before, _extents(window), strict=True), 2):
        size = views.static(x.shape)[axis]
        x = x.slice(axis, 0, min(size, extent - start))
        after.append(max(extent - start - size, 0))
    return x, Padding(before, tuple(after))


def _convolve(
    x: _Factor, weights: _Factor, bias: Tensor | None, window: Window, padding: Padding, groups: int
) -> Tensor:
    image, kernel = x.elements, weights.elements
    filters, depth, *extent = views.static(kernel.shape)
    emitter, each = views.emitter_of(image), filters // groups
    if _is_by_group(kernel, groups):
        with emitter.budget.unrolling():
            parts = [
                _convolve(
                    _Factor(image.slice(1, group * depth, depth), x.zero),
                    _Factor(kernel.slice(0, group * each, each), weights.zero),
                    None if bias is None else bias.slice(0, group * each, each),
                    *(window, padding, 1),
                )
                for group in range(groups)
            ]
        return concat(parts, 1)
    if (
        groups > 1
        and emitter.agreement.integer_only
        and max(window.strides) > _MAX_DEPTHWISE_STRIDE
    ):
        return _subsampled(
            lambda finer: _convolve(x, weights, bias, finer, padding, groups), window
        )
    dtype = image.dtype if image.dtype in FLOATS else INT32
    if groups > 1:
        name, kernel = "depthwise_conv2d", kernel.reshape([groups, each, *_planar(extent)])
        kernel = kernel.transpose([2, 3, 0, 1])
    else:
        name, kernel = f"conv{max(len(extent), 2)}d", _channels_last(kernel)
    offsets = emitter.literal(np.zeros(filters), dtype) if bias is None else views.value(bias)
    return windowed(
        name,
        image,
        (filters, dtype),
        window,
        padding,
        [views.value(kernel), offsets, x.zero_point(), weights.zero_point()],
        dilation=integer_array(_planar(window.dilations)),
        acc_type=element_name(storage(dtype)),
    )


def _subsampled(convolve: Callable[[Window], Tensor], window: Window) -> Tensor:
    """With strides that an NPU takes, keeping only the windows that are wanted."""
    strides = [
        max(n for n in range(1, _MAX_DEPTHWISE_STRIDE + 1) if s % n == 0) for s in window.strides
    ]
    skips = [wanted // own for wanted, own in zip(window.strides, strides, strict=True)]
    counts = views.static(window.positions)
    positions = [(count - 1) * skip + 1 for count, skip in zip(counts, skips, strict=True)]
    y = convolve(window._replace(strides=strides, positions=positions))
    for axis, (count, skip) in enumerate(zip(counts, skips, strict=True), 2):
        y = y.slice(axis, 0, count, skip)
    return y


def windowed(
    name: str,
    x: Tensor,
    channels: tuple[int, DataType],
    window: Window,
    padding: Padding,
    operands: Sequence[Value] = (),
    **attributes: str,
) -> Tensor:
    """An op that slides over `x` with its channels last, and gives these channels."""
    batch, (count, dtype) = views.static(x.shape)[0], channels
    positions = views.static(window.positions)
    shape = (batch, *_planar(positions), count)
    pads = zip(*(_planar(side, 0) for side in padding), strict=True)
    source = views.emitter_of(x).tosa(
        name,
        dtype,
        shape,
        views.value(_channels_last(x)),
        *operands,
        pad=integer_array([amount for pair in pads for amount in pair]),
        stride=integer_array(_planar(window.strides)),
        **attributes,
    )
    return views.result(x, source, dtype, (batch, *positions, count)).moveaxis(-1, 1)


def kernel_attribute(window: Window) -> str:
    return integer_array(_planar(views.static(window.kernel)))


def _channels_last(x: Tensor) -> Tensor:
    return x.unsqueeze([2] if x.rank == 3 else []).moveaxis(1, -1)


def _planar(numbers: Sequence[int], filler: int = 1) -> list[int]:
    """A line is a plane of one row."""
    return [*[filler] * (len(numbers) == 1), *numbers]
