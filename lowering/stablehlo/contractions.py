"""Matrix products, convolutions and reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from lowering.common.dtypes import LOW_PRECISION, neutral
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.builder import Window
from lowering.core.sizes import Shape
from lowering.core.tensor import Tensor
from lowering.mlir.bindings import Value
from lowering.mlir.module import integer_array
from lowering.stablehlo.dimensions import is_static
from lowering.stablehlo.emitter import Windows, emitter_of

# By default, a TPU or a GPU would multiply floats in fewer bits.
_PRECISION = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"
# With dynamic shapes, a window of up to so many elements is read as one slice for each.
_MAX_TAPS = 64


def matmul(a: Tensor, b: Tensor, shape: Shape) -> Value:
    """Either `b` is a matrix, or both have the same batch dimensions."""
    _require_arithmetic(a)
    if not is_static((*a.shape, *b.shape)):  # IREE would rewrite these two with dynamic reshapes.
        if a.shape[-1] == 1:
            return emitter_of(a).value((a * b).broadcast(shape))
        if b.rank == 2:
            y = matmul(a.unsqueeze([0]), b.unsqueeze([0]), (1, *shape))
            return emitter_of(a).value(Tensor(a.builder, a.dtype, (1, *shape), y).squeeze(0))
    axes = list(range(b.rank - 2))
    batch = f"lhs_batching_dimensions = {axes}, rhs_batching_dimensions = {axes}, " if axes else ""
    numbers = (
        f"#stablehlo.dot<{batch}lhs_contracting_dimensions = [{a.rank - 1}], "
        f"rhs_contracting_dimensions = [{b.rank - 2}]>"
    )
    return emitter_of(a).hlo(
        "dot_general",
        a.dtype,
        shape,
        a,
        b,
        dot_dimension_numbers=numbers,
        precision_config=_PRECISION,
    )


def convolve(x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
    shape = (x.shape[0], weights.shape[0], *window.positions)
    spatial = ", ".join(map(str, range(x.rank - 2)))
    image, kernel = f"[b, f, {spatial}]", f"[o, i, {spatial}]"
    value = emitter_of(x).hlo(
        "convolution",
        x.dtype,
        shape,
        x,
        weights,
        dimension_numbers=f"#stablehlo.conv<{image}x{kernel}->{image}>",
        window_strides=integer_array(window.strides),
        rhs_dilation=integer_array(window.dilations),
        feature_group_count=f"{groups} : i64",
        batch_group_count="1 : i64",
        precision_config=_PRECISION,
    )
    return Tensor(x.builder, x.dtype, shape, value)


def has_few_taps(window: Window) -> bool:
    return is_static(window.kernel) and math.prod(window.kernel) <= _MAX_TAPS


def convolve_by_taps(x: Tensor, weights: Tensor, window: Window) -> Tensor:
    """A depthwise convolution, as a sum of shifted images."""
    factors = weights.reshape([weights.shape[0], sizes.product(window.kernel)])
    terms = (
        image * factors.at(1, tap).along(1, x.rank) for tap, image in enumerate(_taps(x, window))
    )
    return functools.reduce(Tensor.__add__, terms)


def _taps(x: Tensor, window: Window) -> list[Tensor]:
    """Returns what each place in the kernel sees of the image, in row-major order."""
    images = [x]
    for axis, (kernel, stride, dilation, count) in enumerate(zip(*window, strict=True), 2):
        assert isinstance(kernel, int)
        # An image that is smaller than the kernel has no windows, but the slices must be valid.
        starts = [sizes.minimum(k * dilation, x.shape[axis]) for k in range(kernel)]
        images = [y.slice(axis, start, count, stride) for y in images for start in starts]
    return images


def convolve_as_product(x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
    """Copies out the windows, and multiplies by them."""
    batch, filters, taps = x.shape[0], weights.shape[0], sizes.product(weights.shape[1:])
    patches = x.builder.windows(x, window)
    patches = patches.transpose([1, *range(x.rank, patches.rank), 0, *range(2, x.rank)])
    columns = patches.reshape([groups, taps, batch * sizes.product(window.positions)])
    y = weights.reshape([groups, filters // groups, taps]) @ columns
    return y.reshape([filters, batch, *window.positions]).moveaxis(0, 1)


def reduce(combine: str, x: Tensor, axes: Sequence[int], shape: Shape) -> Tensor:
    _require_arithmetic(x)
    if 0 in x.shape:
        return x.lift(neutral(combine, x.dtype)).broadcast(shape)
    if isinstance(patches := x.handle, Windows):
        image, window = patches.x, patches.window
        within = [axis for axis in range(image.rank, x.rank) if x.shape[axis] != 1]
        if list(axes) == within and is_static((*image.shape, *x.shape)):
            assert is_static(window.kernel)
            return _reduction(
                "reduce_window",
                combine,
                image,
                x.shape[: image.rank],
                window_dimensions=integer_array([1, 1, *window.kernel]),
                window_strides=integer_array([1, 1, *window.strides]),
                window_dilations=integer_array([1, 1, *window.dilations]),
            ).reshape(shape)
        if list(axes) == within and has_few_taps(window):  # IREE has no dynamic `reduce_window`.
            y = functools.reduce(lambda a, b: a.apply(combine, b), _taps(image, window))
            return y.reshape(shape)
    return _reduction("reduce", combine, x, shape, dimensions=integer_array(axes))


def cumulative(combine: str, x: Tensor, axis: int, exclusive: int, reverse: int) -> Tensor:
    """A window as long as the axis, which XLA knows for a scan."""
    count, none = x.shape[axis], [0] * x.rank
    assert isinstance(count, int)
    if exclusive:
        one = [int(each == axis) for each in range(x.rank)]
        rest, fill = x.slice(axis, int(bool(reverse)), count - 1), neutral(combine, x.dtype)
        x = rest.pad(none, one, fill) if reverse else rest.pad(one, none, fill)
    padding = [[0, 0] for _ in x.shape]
    padding[axis][bool(reverse)] = count - 1
    return _reduction(
        "reduce_window",
        combine,
        x,
        x.shape,
        window_dimensions=integer_array([count if each == axis else 1 for each in range(x.rank)]),
        padding=f"dense<{padding}> : tensor<{x.rank}x2xi64>",
    )


def _reduction(name: str, combine: str, x: Tensor, shape: Shape, **attributes: str) -> Tensor:
    emitter = emitter_of(x)
    op = emitter.with_body(
        name,
        [emitter.tensor_type(x.dtype, shape)],
        [x, x.lift(neutral(combine, x.dtype))],
        [x.dtype, x.dtype],
        lambda a, b: a.apply(combine, b),
        **attributes,
    )
    return Tensor(x.builder, x.dtype, shape, op.result)


def _require_arithmetic(x: Tensor) -> None:
    if x.dtype in LOW_PRECISION:
        raise Unsupported(f"there is no arithmetic on {x.dtype.name.lower()}")
