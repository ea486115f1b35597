"""Quantization, and arithmetic on quantized integers."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE, FLOAT, FLOATS, INT32, UINT8, finite_range
from lowering.common.errors import Unsupported
from lowering.common.formulas.quantization import byte_scale, saturated
from lowering.core import low_precision
from lowering.core.quantized import Quantized, spread
from lowering.core.registry import rule
from lowering.core.tensor import Tensor
from lowering.ops.convolution import Sliding, sliding_filters


@rule("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int | None = None,
    saturate: int = 1,
) -> Tensor:
    dtype = DataType(output_dtype or UINT8) if zero is None else zero.dtype
    if precision is None:  # Before opset 23 ONNX does not say, and ONNX Runtime divides in float.
        precision = FLOAT
    working = DataType(precision or scale.dtype)
    if working not in FLOATS:
        working = DOUBLE if working.is_integer() else FLOAT
    y = x.cast(working) / spread(scale.cast(working), x, axis, block_size)
    zero = None if zero is None else spread(zero, x, axis, block_size)
    return _quantized(y.widened(), zero, dtype, bool(saturate))


@rule("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    if (dtype := DataType(output_dtype or scale.dtype)) not in FLOATS:
        raise Unsupported(f"the result cannot be {dtype.name.lower()}: set output_dtype")
    return x.builder.dequantize(Quantized(x, zero, scale, axis, block_size)).cast(dtype)


@rule("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least, greatest = x.min().minimum(0), x.max().maximum(0)
    scale = byte_scale(least, greatest)
    zero = _quantized(-least / scale, None, UINT8)
    return _quantized(x / scale, zero, UINT8), scale, zero


@rule("MatMulInteger")
def mat_mul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return a.builder.quantized_matmul(_by_rows(a, a_zero), Quantized(b, b_zero))


@rule("QLinearMatMul")
def q_linear_mat_mul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    # With vectors as matrices, the scales line up with the product.
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1]
    a, b = a.unsqueeze([0] if a.rank == 1 else []), b.unsqueeze([1] if b.rank == 1 else [])
    product = a.builder.quantized_matmul(_by_rows(a, a_zero), Quantized(b, b_zero))
    scale = _per_row(a_scale, a).widened() * b_scale.widened()
    return _requantized(product, scale, y_scale, y_zero).squeeze(added)


@rule("ConvInteger")
def conv_integer(
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    way = sliding_filters(x, weights, auto_pad, group, dilations, kernel_shape, pads, strides)
    return _convolved(x, x_zero, weights, weights_zero, way, group)


@rule("QLinearConv")
def q_linear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    weights_scale: Tensor,
    weights_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    way = sliding_filters(x, weights, auto_pad, group, dilations, kernel_shape, pads, strides)
    y = _convolved(x, x_zero, weights, weights_zero, way, group, bias)
    return _requantized(y, x_scale.reshape([]) * spread(weights_scale, y, 1), y_scale, y_zero)


def _convolved(
    x: Tensor,
    x_zero: Tensor | None,
    weights: Tensor,
    weights_zero: Tensor | None,
    way: Sliding,
    groups: int,
    bias: Tensor | None = None,
) -> Tensor:
    """The image has one zero point, and the weights may have one for each filter."""
    image = Quantized(x, None if x_zero is None else x_zero.reshape([]))
    filters = Quantized(weights, weights_zero, axis=0)
    bias = None if bias is None else bias.broadcast(weights.shape[:1])
    padding = way.before, way.after
    return x.builder.quantized_convolve(image, filters, way.window, padding, groups, bias)


def _by_rows(a: Tensor, zero: Tensor | None) -> Quantized:
    return Quantized(a, None if zero is None else _per_row(zero, a))


def _per_row(parameter: Tensor, a: Tensor) -> Tensor:
    """A vector has one element for each row of a product's left operand."""
    return spread(parameter, a, -2) if parameter.rank == 1 else parameter


def _quantized(y: Tensor, zero: Tensor | None, dtype: DataType, saturate: bool = True) -> Tensor:
    """Round what is already scaled, add the zero point, and saturate."""
    y = y.apply("round") if dtype.is_integer() else y
    y = y if zero is None else y + zero.cast(y.dtype)
    if not dtype.is_integer():
        return low_precision.cast(y, dtype, saturate)
    least, greatest = finite_range(dtype)
    return saturated(y, dtype).cast(INT32).within(int(least), int(greatest)).cast(dtype)


def _requantized(product: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    """The scales are combined first, as in ONNX Runtime: another order rounds differently."""
    y = product.cast(FLOAT) * (scale / y_scale.reshape([]).widened())
    return _quantized(y.broadcast(product.shape), y_zero.reshape([]), y_zero.dtype)
