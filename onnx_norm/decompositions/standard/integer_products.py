"""Matrix products and convolutions of quantized integers, in forms that more consumers take."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lowering.common.dtypes import FLOAT, INT8, INT32, UINT8
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._quantized import centred, quantized, spread
from onnx_norm.rewriter.expr import Expr, op

_BYTES = (INT8, UINT8)
_REQUANTIZING = "Add Div Greater Min Mul Reshape Round Unsqueeze Where"


def _signed_like(data: Expr, weights: Expr, zero: Expr) -> tuple[Expr, Expr]:
    """x86 kernels for mixed signs add pairs of products in 16 bits, which saturate."""
    if weights.dtype == data.dtype:
        return weights, zero
    shift = -128 if data.dtype == INT8 else 128
    weights, zero = ((each.cast(INT32) + shift).cast(data.dtype) for each in (weights, zero))
    return weights, zero


def _is_ranked(a: Expr, b: Expr) -> bool:
    return a.rank > 0 and b.rank > 0


@decomposition("MatMulInteger", uses="MatMul Reshape Sub Unsqueeze", when=_is_ranked)
def mat_mul_integer(
    a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    return centred(a, a_zero, -2) @ centred(b, b_zero, -1)


def _has_matrices(a: Expr, a_scale: Expr, a_zero: Expr, b: Expr, *others: Expr) -> bool:
    return a.rank > 1 and b.rank > 1 and {b.dtype, others[-1].dtype} <= {*_BYTES}


@decomposition(
    "QLinearMatMul",
    since=11,
    types=_BYTES,
    uses=f"MatMulInteger {_REQUANTIZING}",
    when=_has_matrices,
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
    scale = spread(a_scale.cast(FLOAT), a, -2) * spread(b_scale.cast(FLOAT), b, -1)
    b, b_zero = _signed_like(a, b, b_zero)
    return _requantized(op.MatMulInteger(a, b, a_zero, b_zero), scale, y_scale, y_zero)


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
        y = y + spread(bias, x, 1)
    return _requantized(y, spread(x_scale, x, 1) * spread(w_scale, x, 1), y_scale, y_zero)


def _requantized(product: Expr, scale: Expr, y_scale: Expr, y_zero: Expr) -> Expr:
    """The scales are combined first, as in ONNX Runtime: another order rounds differently."""
    scaled = product.cast(FLOAT) * (scale / spread(y_scale.cast(FLOAT), product, 0))
    return quantized(scaled, spread(y_zero.cast(FLOAT), product, 0), y_zero.dtype)


def _has_static_weights(x: Expr, w: Expr) -> bool:
    return x.rank > 2 and w.dims is not None and None not in w.dims


@decomposition(
    "ConvInteger",
    uses="Add ConvInteger Mul Reshape Sub Unsqueeze",
    lifts="w_zero_point",
    when=_has_static_weights,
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
    return product - sums * spread(w_zero.cast(INT32), x, 1)


def _is_short(x: Expr, w: Expr) -> bool:
    return _has_static_weights(x, w) and _digit_bits(w) > 0


def _digit_bits(w: Expr) -> int:
    """Float has 24 bits, of which the data takes 8."""
    return 16 - math.prod(size or 0 for size in (w.dims or [])[1:]).bit_length()


@decomposition(
    "ConvInteger", since=11, uses="Add Conv Floor Mul Reshape Sub Unsqueeze", when=_is_short
)
def conv_integer(
    x: Expr, w: Expr, x_zero: Expr | None = None, w_zero: Expr | None = None, **attributes: Any
) -> Expr:
    """In float, on digits of the weights that are so small that every sum is exact."""
    data, rest = centred(x, x_zero, 0).cast(FLOAT), centred(w, w_zero, 0).cast(FLOAT)
    bits = _digit_bits(w)
    base = 1 << bits

    def product(weights: Expr, bits_left: int) -> Expr:
        if bits_left <= bits:
            return op.Conv(data, weights, **attributes).cast(INT32)
        higher = op.Floor(weights * (1 / base))
        return product(higher, bits_left - bits) * base + product(weights - higher * base, bits)

    return product(rest, 8)
