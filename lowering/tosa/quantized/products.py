"""Convolutions and matrix products of bytes, with their sums in int32."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lowering.common.dtypes import FLOAT, Array
from lowering.core.builder import Window
from lowering.core.tensor import Tensor
from lowering.ops.convolution import conv
from lowering.tosa import views
from lowering.tosa.quantized import int8
from lowering.tosa.quantized.boundary import dequantized, grid_of
from lowering.tosa.quantized.elementwise import plus_bias
from lowering.tosa.quantized.forms import Scaled, as_scaled, note, real_constant, scaled
from lowering.tosa.quantized.registry import Call, after
from lowering.tosa.views import array_of

_MAX_FACTOR, _ROOM_FOR_A_BIAS = 255, 2**29


def _accumulated(
    compute: Callable[[Tensor | None], Tensor], a: Scaled, b: Scaled, depth: int, scale: Array
) -> Scaled | None:
    """`compute` takes a bias. Only exact bytes are multiplied."""
    if max(a.magnitude, b.magnitude) > _MAX_FACTOR or a.error or b.error:
        return None
    magnitude, cost = a.magnitude * b.magnitude * depth, a.cost + b.cost + 1
    return Scaled(lambda: compute(None), scale, magnitude, cost=cost, with_bias=compute)


def _is_by_channel(bias: Tensor, axis: int) -> bool:
    return bias.size == bias.shape[axis]


def _convolution(
    image: Scaled | None, kernel: Scaled | None, weights: Tensor, bias: Array | None, call: Call
) -> Scaled | None:
    """`bias` has a real number for each filter."""
    if image is None or kernel is None:
        return None
    if image.scale.size > 1 or kernel.scale.size != kernel.scale.shape[0]:
        return None
    error, by_channel = 0.0, (1, -1, *[1] * (weights.rank - 2))
    if bias is not None:
        kernel, error = _with_room(kernel, abs(bias) / image.scale.item())

    def compute(steps: Tensor | None) -> Tensor:
        if steps is not None and not _is_by_channel(steps, 1):
            return compute(None) + steps
        flat = None if steps is None else steps.reshape([steps.size])
        return conv(image.centered(), kernel.centered(), flat, **call.attributes)

    scale = image.scale.item() * kernel.scale.reshape(by_channel)
    product = _accumulated(
        compute, image, kernel, math.prod(views.static(weights.shape[1:])), scale
    )
    if product is None or bias is None:
        return product
    product = replace(product, error=error * image.magnitude)
    return plus_bias(product, bias.reshape(by_channel), weights)


def _with_room(kernel: Scaled, bias: Array) -> tuple[Scaled, float]:
    """A dead filter has so fine a scale that its bias fills int32. Give it a coarser one.

    Also returns how far that can move a filter's weights in all, in steps of the greatest scale.
    """
    filled = bias.reshape(-1, *[1] * (kernel.scale.ndim - 1)) / kernel.scale / _ROOM_FOR_A_BIAS
    if not 1 < filled.max() < math.inf or (whole := array_of(x := kernel.integers())) is None:
        return kernel, 0
    scale = kernel.scale * np.maximum(filled, 1)
    exact = whole * (kernel.scale / scale)
    moved = (abs(exact - np.rint(exact)) * scale).reshape(len(whole), -1).sum(1)
    coarse = views.constant(x, np.rint(exact).astype(np.int32))
    return replace(kernel, integers=lambda: coarse, scale=scale), moved.max() / scale.max()


def _product(a: Scaled | None, b: Scaled | None, depth: int) -> Scaled | None:
    """Of two matrices, unless a scale varies along the axis that is summed."""
    if a is None or b is None or min(a.scale.ndim, b.scale.ndim) < 2:
        return None
    if (a.scale.shape[-1], b.scale.shape[-2]) != (1, 1):
        return None
    return _accumulated(
        lambda bias: _multiplied(a.centered(), b.centered(), bias), a, b, depth, a.scale * b.scale
    )


def _multiplied(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """For an NPU, a product by weights is a convolution of one pixel."""
    is_layer = b.rank == 2 and array_of(b) is not None
    if not is_layer or (bias is not None and not _is_by_channel(bias, -1)):
        return a @ b if bias is None else a @ b + bias
    depth, filters = views.static(b.shape)
    rows = math.prod(views.static(a.shape[:-1]))
    image = a.reshape([1, 1, rows, depth]).moveaxis(-1, 1)
    kernel = b.transpose([1, 0]).reshape([filters, depth, 1, 1])
    flat = None if bias is None else bias.reshape([bias.size]).broadcast([filters])
    y = a.builder.convolve(image, kernel, Window([1, 1], [1, 1], [1, 1], [1, rows]), 1, flat)
    return y.moveaxis(1, -1).reshape([*a.shape[:-1], filters])


@after("Conv")
def convolution(call: Call) -> None:
    x, weights, bias = map(call.operand, range(3))
    if (image := scaled(x)) is None:
        return
    if (real := None if bias is None else real_constant(bias)) is not None or bias is None:
        note(call.results, _convolution(image, scaled(weights), weights, real, call))


@after("ConvTranspose")
def transposed_convolution(call: Call) -> None:
    (x, weights, bias), y = map(call.operand, range(3)), call.results
    if (image := scaled(x)) is None or (kernel := scaled(weights)) is None:
        return
    if image.scale.size > 1 or kernel.scale.size != kernel.scale.shape[1]:
        return

    def compute(steps: Tensor | None) -> Tensor:
        total: Tensor = call.again(image.centered(), kernel.centered(), None)
        return total if steps is None else total + steps

    groups = call.attributes["group"] if kernel.scale.size > 1 else 1
    scale = image.scale.item() * np.tile(kernel.scale, (1, groups, *[1] * (y.rank - 2)))
    depth = math.prod(views.static([weights.shape[0], *weights.shape[2:]]))
    product = _accumulated(compute, image, kernel, depth, scale)
    if product is not None and bias is not None:
        real = real_constant(bias)
        along = None if real is None else real.reshape(-1, *[1] * (y.rank - 2))
        product = None if along is None else plus_bias(product, along, y)
    note(y, product)


@after("MatMul")
def mat_mul(call: Call) -> None:
    a, b = call.operands
    if a.dtype == FLOAT:
        note(call.results, _product(scaled(a), scaled(b), views.static(a.shape)[-1]))


@after("Gemm")
def gemm(call: Call) -> None:
    (a, b, c), y, given = map(call.operand, range(3)), call.results, call.attributes
    if a.dtype != FLOAT or a.rank != 2 or not 0 < float(given["alpha"]) < math.inf:
        return
    left, right = _oriented(scaled(a), given["transA"]), _oriented(scaled(b), given["transB"])
    product = _product(left, right, views.static(a.shape)[0 if given["transA"] else 1])
    if product is None:
        return
    product = replace(product, scale=product.scale * given["alpha"])
    if c is not None and given["beta"]:
        real = real_constant(c)
        product = None if real is None else plus_bias(product, real * given["beta"], y)
    note(y, product)


def _oriented(x: Scaled | None, is_transposed: int) -> Scaled | None:
    return x.after(lambda whole: whole.transpose([1, 0]), x.scale.T) if x and is_transposed else x


def _factor(x: Tensor, scale: Tensor | None, zero: Tensor | None, axis: int) -> Scaled | None:
    if any(each is not None and each.size != 1 and each.rank > 1 for each in (scale, zero)):
        return None
    scale = x.builder.constant(1, FLOAT) if scale is None else scale
    return as_scaled(dequantized(x, scale, zero, axis))


def _requantized(product: Scaled | None, scale: Tensor, zero: Tensor) -> Tensor | None:
    grid = grid_of(scale, zero, zero.dtype)
    if product is None or grid is None or product.magnitude >= 2**31:
        return None
    return None if (codes := product.on(grid)) is None else int8.from_codes(codes, zero.dtype)


@after("QLinearConv")
def q_linear_conv(call: Call) -> Tensor | None:
    x, x_scale, x_zero, weights, scale, zero, y_scale, y_zero, bias = map(call.operand, range(9))
    image, kernel = _factor(x, x_scale, x_zero, 1), _factor(weights, scale, zero, 0)
    steps = None if bias is None else array_of(bias)
    if image is None or kernel is None or 0 in call.results.shape:
        return None
    if bias is not None and steps is None:
        return None
    real = None if steps is None else steps * image.scale.max() * kernel.scale.ravel()
    return _requantized(_convolution(image, kernel, weights, real, call), y_scale, y_zero)


@after("QLinearMatMul")
def q_linear_mat_mul(call: Call) -> Tensor | None:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = call.operands
    left, right = _factor(a, a_scale, a_zero, -2), _factor(b, b_scale, b_zero, -1)
    product = _product(left, right, views.static(a.shape)[-1])
    return None if 0 in call.results.shape else _requantized(product, y_scale, y_zero)


@after("MatMulInteger")
def mat_mul_integer(call: Call) -> None:
    a, b, a_zero, b_zero = map(call.operand, range(4))
    left, right = _factor(a, None, a_zero, -2), _factor(b, None, b_zero, -1)
    note(call.results, _product(left, right, views.static(a.shape)[-1]))


@after("ConvInteger")
def conv_integer(call: Call) -> None:
    x, weights, x_zero, zero = map(call.operand, range(4))
    image, kernel = _factor(x, None, x_zero, 1), _factor(weights, None, zero, 0)
    note(call.results, _convolution(image, kernel, weights, None, call))
