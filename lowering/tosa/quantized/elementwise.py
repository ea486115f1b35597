"""Activations as tables; sums and products of two tensors in int32."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lowering.common.dtypes import FLOAT, INT32, Array, finite_range
from lowering.core.tensor import Tensor
from lowering.tosa import views
from lowering.tosa.agreement import Note
from lowering.tosa.native import native
from lowering.tosa.quantized import int8
from lowering.tosa.quantized.forms import (
    Deferred,
    Form,
    Grid,
    Scaled,
    Tabulated,
    form_of,
    note,
    on_codes,
    real_constant,
    scaled,
)
from lowering.tosa.quantized.registry import Call, after
from lowering.tosa.views import array_of

_TABULATED = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu
    HardSigmoid HardSwish Log Log1p Max Min Mish Neg Pow Reciprocal Round Selu Shrink Sigmoid Sign
    Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu LeakyRelu"""
# What the terms of a sum are scaled to fill, and the room that a bias may take in an accumulator.
_SUM_RANGE, _MAX_BIAS = 2**28, 2**30
# A factor that is a constant keeps this many bits.
_FACTOR_BITS = 21


def _table(call: Call) -> Tabulated | None:
    """If every operand is a function of the same codes or is a number, so is the result."""
    tables = [form for form in map(form_of, call.operands) if isinstance(form, Tabulated)]
    if not tables or call.results.dtype != FLOAT:
        return None
    codes, operands = tables[0].codes, list[Tensor | None]()
    for x in call.operands:
        if isinstance(form := form_of(x), Tabulated) and _are_same(form.codes, codes):
            operands.append(codes.builder.constant(form.table, FLOAT))
        elif x is None or (x.size == 1 and array_of(x) is not None):
            operands.append(None if x is None else x.reshape([]))
        else:
            return None
    table = array_of(call.again(*operands))
    return None if table is None else Tabulated(codes.reshape(call.results.shape), table)


def _are_same(a: Tensor, b: Tensor) -> bool:
    is_same_view = (a.handle.source, a.handle.strides) == (b.handle.source, b.handle.strides)
    return a.shape == b.shape and is_same_view


def _elementwise(op_types: str) -> Callable[[Callable[[Call], Form | None]], None]:
    """The decorated function gives the form where no table does."""

    def register(otherwise: Callable[[Call], Form | None]) -> None:
        @after(op_types)
        def follow(call: Call) -> None:
            if any(map(form_of, call.operands)) and array_of(call.results) is None:
                note(call.results, _table(call) or otherwise(call))

    return register


_elementwise(_TABULATED)(lambda call: None)


@_elementwise("Relu Clip")
def _clamp(call: Call) -> Form | None:
    """Quantizing keeps the order, so the codes can be clamped."""
    x, (least, greatest) = call.operands[0], finite_range(FLOAT)
    ends = array_of(call.again(x.lift([least, greatest]))) if x.dtype == FLOAT else None
    if ends is None:
        return None
    return on_codes(x, lambda codes, grid: int8.clamp(codes, *map(int, grid.codes_of(ends))))


@_elementwise("Add Sub Sum")
def _sum(call: Call) -> Form | None:
    if len(call.operands) != 2:
        return None
    (a, b), y, sign = call.operands, call.results, -1 if call.op_type == "Sub" else 1
    if (
        biased := _biased(a, b, sign, y) or (_biased(b, a, 1, y) if sign > 0 else None)
    ) is not None:
        return biased
    left, right = _term(a, _SUM_RANGE), _term(b, _SUM_RANGE)
    if y.dtype != FLOAT or left is None or right is None:
        return None
    unit = sum(term.magnitude * term.scale.max() for term in (left, right)) / _SUM_RANGE
    if not 0 < unit < math.inf or not all(int8.can_rescale(t.scale / unit) for t in (left, right)):
        return None

    def integers() -> Tensor:
        return native(
            "add" if sign > 0 else "sub", *(t.times(t.scale / unit) for t in (left, right))
        )

    error = sum(term.error * term.scale.max() / unit + 1 for term in (left, right))
    scale, cost = np.array(unit, ndmin=y.rank), left.cost + right.cost + 1
    grains = tuple(grain * term.scale / unit for term in (left, right) for grain in term.grains)
    return Scaled(integers, scale, _SUM_RANGE + 2, error=error, cost=cost, grains=grains)


def _biased(x: Tensor, bias: Tensor, sign: int, y: Tensor) -> Scaled | None:
    product = form_of(x)
    if not isinstance(product, Scaled) or product.with_bias is None or x.shape != y.shape:
        return None
    return None if (real := real_constant(bias)) is None else plus_bias(product, real * sign, y)


def plus_bias(product: Scaled, bias: Array, like: Tensor) -> Scaled | None:
    """The bias is rounded to the accumulator's steps, and goes into the product's own op."""
    add, exact = product.with_bias, bias.astype(float) / product.scale
    assert add is not None
    if not (greatest := abs(exact).max()) < _MAX_BIAS:
        return None
    steps = views.constant(like, np.rint(exact).astype(np.int32))
    return replace(
        product,
        integers=lambda: add(steps),
        magnitude=product.magnitude + math.ceil(greatest),
        error=product.error
        + (abs(exact - np.rint(exact)) * product.scale).max() / product.scale.max(),
        with_bias=None,
    )


def _term(x: Tensor, steps: int) -> Scaled | None:
    """A constant that is not quantized yet gets this many steps."""
    if (form := scaled(x)) is not None or (real := array_of(x)) is None:
        return form
    if not np.isfinite(greatest := float(abs(real).max(initial=0))):
        return None
    unit = (greatest or 1) / steps
    exact, scale = real.astype(float) / unit, np.array(unit, ndmin=x.rank)
    whole = views.constant(x, np.asarray(np.rint(exact), np.int32))
    return Scaled(lambda: whole, scale, steps * bool(greatest), error=0.5, grains=(exact,))


@_elementwise("Mul")
def _product(call: Call) -> Form | None:
    (a, b), y = call.operands, call.results
    if y.dtype != FLOAT:
        return None
    if (form := _stretched(a, array_of(b), y) or _stretched(b, array_of(a), y)) is not None:
        return form
    left, right = _term(a, 2**_FACTOR_BITS), _term(b, 2**_FACTOR_BITS)
    if left is None or right is None:
        return None
    error = left.error * right.magnitude + right.error * (left.magnitude + left.error)
    return Scaled(
        lambda: native("mul", left.times(1), right.times(1)),
        np.array(left.scale * right.scale, ndmin=y.rank),
        left.magnitude * right.magnitude,
        error=error,
        cost=left.cost + right.cost + 1,
        grains=tuple(a * b for a in left.grains for b in right.grains),
    )


@_elementwise("Div")
def _quotient(call: Call) -> Form | None:
    x, divisor = call.operands[0], array_of(call.operands[1])
    if divisor is None or x.dtype != FLOAT or not divisor.all():
        return None
    return _stretched(x, 1 / divisor.astype(float), call.results)


def _stretched(x: Tensor, factor: Array | None, y: Tensor) -> Form | None:
    """A positive factor changes only the scale."""
    if factor is None or x.shape != y.shape or not ((factor > 0) & np.isfinite(factor)).all():
        return None
    factor = views.without_repeats(factor)
    if (whole := scaled(x)) is not None and int8.can_rescale(scale := whole.scale * factor):
        error = whole.error * whole.scale.max() * factor.max() / scale.max()
        return replace(whole, scale=scale, error=error)
    if (form := form_of(x)) is None or factor.size > 1:
        return None

    def on(grid: Grid) -> Tensor | None:
        if (codes := form.on(Grid(grid.step / float(factor.item()), grid.zero))) is not None:
            views.emitter_of(x).note(Note.RESCALED)
        return codes

    return Deferred(on, form.cost + 1)


@_elementwise("PRelu")
def _parametric_relu(call: Call) -> Form | None:
    x, slope = scaled(call.operands[0]), real_constant(call.operands[1])
    if x is None or slope is None or x.error or not np.isfinite(slope).all():
        return None
    unit = max(float(abs(slope).max()), 1) / 2**_FACTOR_BITS
    rise = round(1 / unit)
    fall = views.constant(call.results, np.asarray(np.rint(slope / unit), np.int32))

    def integers() -> Tensor:
        whole, zero = x.times(1), fall.builder.constant(0, INT32)
        above, below = native("maximum", whole, zero), native("minimum", whole, zero)
        return native("add", native("mul", above, zero.lift(rise)), native("mul", below, fall))

    magnitude, error = x.magnitude * 2**_FACTOR_BITS, x.magnitude / 2
    grains = (1 / unit, slope / unit)
    return Scaled(integers, x.scale * unit, magnitude, error=error, cost=x.cost + 1, grains=grains)
