"""Quantization, and products and convolutions of quantized integers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import (
    DOUBLE,
    FLOAT,
    FLOATS_16,
    INT8,
    INT16,
    INT32,
    LOW_PRECISION,
    LOW_PRECISION_FLOATS,
    UINT8,
    UINT16,
)
from lowering.common.formulas.quantization import byte_scale, saturated
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.decompositions.standard.convolution import has_static_weights
from onnx_norm.decompositions.standard.linear import has_ranks
from onnx_norm.rewriter.exact_casts import cast_exactly, in_precision
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.rewriter.opsets.precision import OPSET_WITH_PRECISION

_SPREADING = "Div Gather Range Reshape Shape Unsqueeze"
_dequantizing = functools.partial(
    decomposition,
    "DequantizeLinear",
    since=11,
    types=(INT8, UINT8, INT16, UINT16, INT32, *LOW_PRECISION),
    uses=f"Mul Sub {_SPREADING}",
    when=lambda x, scale: x.rank >= 0 or is_single(scale),
)
_quantizing = functools.partial(
    decomposition,
    "QuantizeLinear",
    since=11,
    types=(FLOAT, *FLOATS_16, INT32),
    uses=f"Add Greater Min Round Sub Where {_SPREADING}",
    when=lambda x, scale: x.rank >= 0 or is_single(scale),
)


@_dequantizing()
@_dequantizing(lifts="opset")
def dequantize_linear(
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    """A few elementwise nodes. With blocks, the scales are repeated to the size of `x`."""
    y = _centred(x, zero, axis, block_size).cast(FLOAT) * _spread(
        scale.cast(FLOAT), x, axis, block_size
    )
    return y.cast(DataType(output_dtype or scale.dtype))


@_quantizing()
@_quantizing(lifts="opset")
def quantize_linear(
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    site: Site,
    saturate: int = 1,
) -> Expr:
    """A few elementwise nodes. With blocks, the scales are repeated to the size of `x`."""
    dtype = DataType(output_dtype or UINT8) if zero is None else zero.dtype
    has_precision = max(site.context.opset, site.context.source_opset) >= OPSET_WITH_PRECISION
    working = DataType(precision or scale.dtype) if has_precision else FLOAT
    if working in FLOATS_16:
        divisor = _spread(in_precision(scale, working), x, axis, block_size)
        scaled = in_precision(in_precision(x, working) / divisor, working)
    else:
        working = DOUBLE if working.is_integer() or working == DOUBLE else FLOAT
        scaled = x.cast(working) / _spread(scale.cast(working), x, axis, block_size)
    offset = None if zero is None else _spread(zero.cast(FLOAT), x, axis, block_size)
    return _quantized(scaled, offset, dtype, saturate)


@decomposition(
    "DynamicQuantizeLinear",
    uses="Add Div Equal Greater Max Min ReduceMax ReduceMin Round Sub Where",
)
def dynamic_quantize_linear(x: Expr) -> Sequence[Expr]:
    least, greatest = op.Min(op.ReduceMin(x, keepdims=0), 0), op.Max(op.ReduceMax(x, keepdims=0), 0)
    scale = byte_scale(least, greatest)
    zero = _quantized((0 - least) / scale, None, UINT8)
    return _quantized(x / scale, zero, UINT8), scale, zero


_BYTES = (INT8, UINT8)
_REQUANTIZING = "Add Div Greater Min Mul Reshape Round Unsqueeze Where"


def _signed_like(data: Expr, weights: Expr, zero: Expr) -> tuple[Expr, Expr]:
    """Gives the weights the data's type: x86 kernels for mixed signs saturate in 16 bits."""
    if weights.dtype == data.dtype:
        return weights, zero
    shift = -128 if data.dtype == INT8 else 128
    weights, zero = ((each.cast(INT32) + shift).cast(data.dtype) for each in (weights, zero))
    return weights, zero


@decomposition("MatMulInteger", uses="MatMul Reshape Sub Unsqueeze", when=has_ranks)
def mat_mul_integer(
    a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@decomposition(
    "QLinearMatMul",
    since=11,
    types=(*_BYTES, *LOW_PRECISION_FLOATS),
    uses=f"MatMul MatMulInteger Squeeze Sub {_REQUANTIZING}",
    when=lambda a, a_scale, a_zero, b: has_ranks(a, b),
)
def q_linear_mat_mul(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
) -> Expr:
    # With vectors as matrices, the scales line up with the product.
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1]
    a, b = a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b
    scale = _spread(a_scale.cast(FLOAT), a, -2) * _spread(b_scale.cast(FLOAT), b, -1)
    if a.dtype.is_integer() and b.dtype.is_integer():
        b, b_zero = _signed_like(a, b, b_zero)
        product = op.MatMulInteger(a, b, a_zero, b_zero)
    else:
        product = _centred(a, a_zero, -2).cast(FLOAT) @ _centred(b, b_zero, -1).cast(FLOAT)
    y = _requantized(product, scale, y_scale, y_zero)
    return op.Squeeze(y, axes=[axis % y.rank for axis in added]) if added else y


@decomposition(
    "QLinearConv", since=11, uses=f"ConvInteger {_REQUANTIZING}", when=lambda x: x.rank > 2
)
def q_linear_conv(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    w: Expr,
    w_scale: Expr,
    w_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
    bias: Expr | None = None,
    **attributes: Any,
) -> Expr:
    w, w_zero = _signed_like(x, w, w_zero)
    y = op.ConvInteger(x, w, x_zero, w_zero, **attributes)
    if bias is not None:
        y = y + _spread(bias, x, 1)
    return _requantized(y, _spread(x_scale, x, 1) * _spread(w_scale, x, 1), y_scale, y_zero)


def _requantized(product: Expr, scale: Expr, y_scale: Expr, y_zero: Expr) -> Expr:
    """The scales are combined first, as in ONNX Runtime: another order rounds differently."""
    scaled = product.cast(FLOAT) * (scale / _spread(y_scale.cast(FLOAT), product, 0))
    return _quantized(scaled, _spread(y_zero.cast(FLOAT), product, 0), y_zero.dtype)


@decomposition(
    "ConvInteger",
    uses="Add ConvInteger Mul Reshape Sub Unsqueeze",
    lifts="w_zero_point",
    when=has_static_weights,
)
def conv_integer_by_channel(
    x: Expr, w: Expr, x_zero: Expr | None = None, w_zero: Expr | None = None, **attributes: Any
) -> Expr:
    """A filter's zero point takes away that many times the sum of its window."""
    if w_zero is None:
        return op.ConvInteger(x, w, x_zero, **attributes)
    w, w_zero = _signed_like(x, w, w_zero)
    product = op.ConvInteger(x, w, x_zero, **attributes)
    sums = op.ConvInteger(
        x, w.constant(np.ones([n or 0 for n in w.dims or ()])), x_zero, **attributes
    )
    return product - sums * _spread(w_zero.cast(INT32), x, 1)


def _is_short(x: Expr, w: Expr) -> bool:
    return has_static_weights(x, w) and _digit_bits(w) > 0


def _digit_bits(w: Expr) -> int:
    """Returns how many bits a digit of the weights may have. Float has 24, and the data takes 8."""
    return 16 - math.prod(size or 0 for size in (w.dims or [])[1:]).bit_length()


@decomposition(
    "ConvInteger", since=11, uses="Add Conv Floor Mul Reshape Sub Unsqueeze", when=_is_short
)
def conv_integer(
    x: Expr, w: Expr, x_zero: Expr | None = None, w_zero: Expr | None = None, **attributes: Any
) -> Expr:
    """Convolves in float, on digits of the weights that are so small that every sum is exact."""
    data, rest = _centred(x, x_zero, 0).cast(FLOAT), _centred(w, w_zero, 0).cast(FLOAT)
    bits = _digit_bits(w)
    base = 1 << bits

    def product(weights: Expr, bits_left: int) -> Expr:
        if bits_left <= bits:
            return op.Conv(data, weights, **attributes).cast(INT32)
        higher = op.Floor(weights * (1 / base))
        return product(higher, bits_left - bits) * base + product(weights - higher * base, bits)

    return product(rest, 8)


def is_single(parameter: Expr) -> bool:
    return parameter.dims in ([], [1])


def _spread(parameter: Expr, x: Expr, axis: int, block_size: int = 0) -> Expr:
    """Returns a scale or a zero point in a shape that broadcasts to that of `x`."""
    if is_single(parameter):
        return parameter if parameter.rank == 0 else parameter.reshape()
    if block_size:
        return op.Gather(parameter, x.arange(x.size(axis)) // block_size, axis=axis)
    return along(parameter, axis, x.rank) if parameter.rank == 1 else parameter


def _centred(x: Expr, zero: Expr | None, axis: int, block_size: int = 0) -> Expr:
    """Returns `x` less its zero point, as int32 or as float."""
    wide = INT32 if x.dtype.is_integer() else FLOAT
    y = x.cast(wide)
    return y if zero is None else y - _spread(zero.cast(wide), x, axis, block_size)


def _quantized(scaled: Expr, zero: Expr | None, dtype: DataType, saturate: int = 1) -> Expr:
    """Rounds, adds the zero point, and saturates."""
    if not dtype.is_integer():
        # To add 0 would lose the sign of a zero.
        y = scaled if zero is None else scaled - (0 - zero.cast(scaled.dtype))
        return op.Cast(y, to=dtype, saturate=None if saturate else 0)
    y = op.Round(scaled) if zero is None else op.Round(scaled) + zero.cast(scaled.dtype)
    return cast_exactly(saturated(y, dtype).cast(INT32), dtype)


@decomposition("ConvInteger MatMulInteger", lifts="skipped-zero-point")
def with_both_zero_points(
    x: Expr,
    w: Expr,
    x_zero: Expr | None = None,
    w_zero: Expr | None = None,
    *,
    op_type: str,
    **attributes: Any,
) -> Expr:
    return op[op_type](x, w, x.constant(0) if x_zero is None else x_zero, w_zero, **attributes)
