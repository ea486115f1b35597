"""A Conv, Gemm or MatMul between DequantizeLinear and QuantizeLinear, as int8 and RESCALE.

Each rule here gives its float result as usual, and notes how to have it as scaled integers. If a
QuantizeLinear takes that up, the float ops are left unread, and go.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lowering.common.dtypes import FLOAT, INT8, INT32, UINT8, Array
from lowering.common.intervals import INT32_RANGE, Interval
from lowering.ops import activations, convolution, layout, linear, quantization
from lowering.registry import SHARED
from lowering.tensor import Tensor
from lowering.tosa import integers, rules, views
from lowering.tosa.rules import RULES as RULES  # With those of this file, it is complete.
from lowering.tosa.terms import Note
from lowering.tosa.views import array_of

_MULTIPLIER_BITS, _MAX_SHIFT = 31, 62
# Room that a bias may take in the accumulator, beside the products.
_MAX_BIAS = 2**30


@dataclass(frozen=True)
class _Scaled:
    """A float tensor that is `integers() * scale`. The scale has its rank, and broadcasts."""

    integers: Callable[[], Tensor]
    scale: Array
    magnitude: int  # No integer is larger.
    is_product: bool = False
    # Whether a constant was rounded to its steps. The errors of two would add up.
    is_rounded: bool = False

    def then(self, step: Callable[[Tensor], Tensor], scale: Array | None = None) -> _Scaled:
        scale = self.scale if scale is None else scale
        return replace(self, integers=lambda: step(self.integers()), scale=scale)

    def with_steps(self, *steps: Tensor) -> _Scaled | None:
        """Once these rounded constants have gone into it, unless it could overflow."""
        magnitude = self.magnitude + max(views.bounds_of(each).magnitude for each in steps)
        fits = magnitude <= INT32_RANGE.high
        return replace(self, magnitude=magnitude, is_rounded=True) if fits else None


def _scaled(x: Tensor | None) -> _Scaled | None:
    found: _Scaled | None = None if x is None else views.emitter_of(x).visible.get(("scaled", x))
    return found


def _noted(y: Tensor, scaled: _Scaled | None) -> Tensor:
    if scaled is not None and y.dtype == FLOAT:
        y = Tensor(y.builder, y.dtype, y.shape, y.handle, known=y.known)  # `y` may be an operand.
        views.emitter_of(y).visible["scaled", y] = scaled
    return y


def _in_units(x: Tensor, scale: Array) -> Tensor | None:
    """A constant as a whole number of steps, if that is not too many."""
    array = array_of(x)
    if array is None and (scaled := _scaled(x)) is not None:
        whole = array_of(scaled.integers())
        array = None if whole is None else whole * scaled.scale
    if array is None:
        return None
    steps = np.rint(array.astype(float) / scale)
    return views.constant(x, steps.astype(np.int32)) if (abs(steps) < _MAX_BIAS).all() else None


def _plus(product: _Scaled | None, bias: Tensor | None) -> _Scaled | None:
    if product is None or bias is None:
        return product
    is_open = product.is_product and not product.is_rounded
    steps = _in_units(bias, product.scale) if is_open else None
    return None if steps is None else product.then(lambda total: total + steps).with_steps(steps)


@RULES.instead_of(quantization.dequantize_linear)
def dequantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, **attributes: int
) -> Tensor:
    y = quantization.dequantize_linear(x, scale, zero, **attributes)
    if x.dtype not in (INT8, UINT8, INT32) or attributes.get("block_size") or scale.dtype != FLOAT:
        return y
    axis = attributes.get("axis", 1)
    steps = array_of(quantization.spread(scale, x, axis))
    offset = None if zero is None else quantization.spread(zero, x, axis)
    if steps is None or not (np.isfinite(steps) & (steps > 0)).all():
        return y
    if (zeros := 0 if offset is None else array_of(offset)) is None:
        return y

    def centered() -> Tensor:
        if (array := array_of(x)) is None:
            return quantization.centered(x, None if offset is None else _uniform(offset))
        return views.constant(x, array.astype(np.int32) - zeros)

    low, high = Interval.of_type(x.dtype)
    magnitude = max(high - int(np.min(zeros)), int(np.max(zeros)) - low)
    return _noted(y, _Scaled(centered, np.array(steps, float, ndmin=x.rank), magnitude))


def _uniform(x: Tensor) -> Tensor:
    low, high = views.bounds_of(x)
    return x.lift(low) if low == high else x


def _product(a: _Scaled | None, b: _Scaled | None, depth: int) -> _Scaled | None:
    """Of two matrices, unless a scale varies along the axis that is summed."""
    if a is None or b is None or min(a.scale.ndim, b.scale.ndim) < 2:
        return None
    if a.is_product or b.is_product or (a.scale.shape[-1], b.scale.shape[-2]) != (1, 1):
        return None
    if (magnitude := a.magnitude * b.magnitude * depth) > INT32_RANGE.high:
        return None
    return _Scaled(
        lambda: a.integers() @ b.integers(), a.scale * b.scale, magnitude, is_product=True
    )


@RULES.instead_of(linear.mat_mul)
def mat_mul(a: Tensor, b: Tensor) -> Tensor:
    return _noted(a @ b, _product(_scaled(a), _scaled(b), views.static(a.shape)[-1]))


@RULES.instead_of(linear.gemm)
def gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **attributes: Any) -> Tensor:
    y, alpha, beta = linear.gemm(a, b, c, **attributes), attributes["alpha"], attributes["beta"]
    left, right = (
        _scaled(transpose(x) if attributes[flag] and _scaled(x) else x)
        for x, flag in ((a, "transA"), (b, "transB"))
    )
    depth = views.static(a.shape)[-2 if attributes["transA"] and a.rank > 1 else -1]
    if (product := _product(left, right, depth)) is None or not alpha > 0:
        return y
    product = product.then(lambda total: total, product.scale * alpha)
    return _noted(y, _plus(product, c if c is None or beta == 1 else c * beta))


@RULES.instead_of(convolution.conv)
def conv(x: Tensor, weights: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    y, image, kernel = (
        convolution.conv(x, weights, bias, **attributes),
        _scaled(x),
        _scaled(weights),
    )
    if image is None or kernel is None or image.is_product or kernel.is_product:
        return y
    if image.scale.size > 1 or kernel.scale.size != kernel.scale.shape[0]:
        return y
    scale = image.scale.item() * kernel.scale.ravel()
    steps = None if bias is None else _in_units(bias, scale)
    magnitude = image.magnitude * kernel.magnitude * math.prod(views.static(weights.shape[1:]))
    if (bias is not None and steps is None) or magnitude > INT32_RANGE.high:
        return y
    product = _Scaled(
        lambda: convolution.conv(image.integers(), kernel.integers(), steps, **attributes),
        scale.reshape(1, -1, *[1] * (y.rank - 2)),
        magnitude,
        is_product=True,
    )
    return _noted(y, product if steps is None else product.with_steps(steps))


@RULES.instead_of(SHARED.rules["Add"][0].function)
def add(a: Tensor, b: Tensor) -> Tensor:
    y = a + b
    sums = (_plus(_scaled(p), q) for p, q in ((a, b), (b, a)) if p.shape == y.shape)
    return _noted(y, next(filter(None, sums), None))


@RULES.instead_of(activations.relu)
def relu(x: Tensor) -> Tensor:
    scaled = _scaled(x)
    return _noted(rules.relu(x), scaled and scaled.then(lambda total: total.maximum(0)))


@RULES.instead_of(activations.clip)
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    y, scaled = rules.clip(x, min, max), _scaled(x)
    if scaled is None or not scaled.is_product or min is None or max is None:
        return y
    low, high = (_in_units(x.lift(end).reshape([]), scaled.scale) for end in (min, max))
    if low is None or high is None:
        return y
    return _noted(
        y, scaled.then(lambda total: total.maximum(low).minimum(high)).with_steps(low, high)
    )


@RULES.instead_of(layout.transpose)
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    y, scaled = layout.transpose(x, perm=perm), _scaled(x)
    if scaled is None:
        return y
    return _noted(
        y, scaled.then(lambda t: layout.transpose(t, perm=perm), scaled.scale.transpose(perm))
    )


def _keeping_a_single_scale(shared: Callable[..., Tensor]) -> None:
    @RULES.instead_of(shared)
    def lower(x: Tensor, *operands: Any, **attributes: Any) -> Tensor:
        y, scaled = shared(x, *operands, **attributes), _scaled(x)
        if scaled is None or scaled.scale.size > 1:
            return y
        return _noted(
            y, scaled.then(lambda t: t.reshape(y.shape), scaled.scale.reshape([1] * y.rank))
        )


for _shared in (layout.flatten, layout.reshape, layout.squeeze, layout.unsqueeze):
    _keeping_a_single_scale(_shared)


@RULES.instead_of(quantization.quantize_linear)
def quantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, **attributes: int
) -> Tensor:
    y, scaled, step = (
        quantization.quantize_linear(x, scale, zero, **attributes),
        _scaled(x),
        array_of(scale),
    )
    offset = np.zeros(1) if zero is None else array_of(zero)
    if (
        scaled is None
        or not scaled.is_product
        or y.dtype not in (INT8, UINT8)
        or array_of(y) is not None
    ):
        return y
    if step is None or offset is None or (step.size, offset.size) != (1, 1) or not step.item() > 0:
        return y
    shift = 128 if y.dtype == UINT8 else 0
    rescaled = _rescale(scaled, scaled.scale / float(step.item()), int(offset.item()) - shift)
    if rescaled is None:
        return y
    views.emitter_of(x).note(Note.RESCALED)
    return integers.flipped(rescaled, UINT8) if shift else rescaled


def _rescale(scaled: _Scaled, factor: Array, zero: int) -> Tensor | None:
    """RESCALE takes one factor, or one for each element of the last axis."""
    varying = [axis for axis, size in enumerate(factor.shape) if size > 1]
    fractions, exponents = np.frexp(factor.ravel())
    shifts = _MULTIPLIER_BITS - exponents
    # With a factor over 1, rounding the bias to the accumulator's steps would show in the result.
    if len(varying) > 1 or factor.max() > 1 or shifts.max() > _MAX_SHIFT:
        return None
    total = scaled.integers()
    limit = 2 ** (int(shifts.min()) - 1)
    if not views.bounds_of(total) <= Interval(-limit, limit - 1) & INT32_RANGE:
        total = total.maximum(-limit).minimum(limit - 1)  # Beyond that, RESCALE is undefined.
    order = [axis for axis in views.stored_order(total) if axis not in varying] + varying
    stored, emitter = total.transpose(order), views.emitter_of(total)
    multipliers = np.minimum(np.rint(np.ldexp(fractions, _MULTIPLIER_BITS)), INT32_RANGE.high)
    shape = views.static(stored.shape)
    source = emitter.tosa(
        "rescale",
        INT8,
        shape,
        views.value(stored),
        emitter.literal(multipliers, INT32),
        emitter.literal(shifts, INT8),
        emitter.zero_point(INT32),
        emitter.zero_point(INT8, zero),
        scale32="true",
        rounding_mode="#tosa.rounding_mode<SINGLE_ROUND>",
        per_channel=str(bool(varying)).lower(),
        input_unsigned="false",
        output_unsigned="false",
    )
    return views.result(total, source, INT8, shape).transpose(views.inverse(order))
