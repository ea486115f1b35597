"""Matrix products, convolutions and reductions."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType

from lowering.common.dtypes import LOW_PRECISION, neutral
from lowering.common.errors import Unsupported
from lowering.core.builder import Window
from lowering.core.sizes import Shape
from lowering.core.tensor import Tensor
from lowering.mlir.bindings import Value
from lowering.mlir.module import integer_array
from lowering.stablehlo.emitter import Windows, emitter_of, static

# By default, a TPU or a GPU would multiply floats in fewer bits.
_PRECISION = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"


def matmul(a: Tensor, b: Tensor, shape: Shape, accumulator: DataType) -> Value:
    _require_arithmetic(a)
    batch = "lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], " if a.rank > 2 else ""
    numbers = (
        f"#stablehlo.dot<{batch}lhs_contracting_dimensions = [{a.rank - 1}], "
        f"rhs_contracting_dimensions = [{b.rank - 2}]>"
    )
    return emitter_of(a).hlo(
        "dot_general",
        accumulator,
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


def reduce(combine: str, x: Tensor, axes: Sequence[int], shape: Shape) -> Tensor:
    _require_arithmetic(x)
    if 0 in x.shape:
        return x.lift(neutral(combine, x.dtype)).broadcast(shape)
    if isinstance(patches := x.handle, Windows):
        image, window = patches.x, patches.window
        if list(axes) == [axis for axis in range(image.rank, x.rank) if x.shape[axis] != 1]:
            return _reduction(
                "reduce_window",
                combine,
                image,
                x.shape[: image.rank],
                window_dimensions=integer_array([1, 1, *static(window.kernel)]),
                window_strides=integer_array([1, 1, *window.strides]),
                window_dilations=integer_array([1, 1, *window.dilations]),
            ).reshape(shape)
    return _reduction("reduce", combine, x, shape, dimensions=integer_array(axes))


def cumulative(combine: str, x: Tensor, axis: int, exclusive: int, reverse: int) -> Tensor:
    """A window as long as the axis, which XLA knows for a scan."""
    count, none = static(x.shape)[axis], [0] * x.rank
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
