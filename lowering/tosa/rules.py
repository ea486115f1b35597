"""The operators that TOSA does otherwise. Each falls back on the shared rule where it can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOAT16, FLOATS, INT8, INT32, INT64, finite_range
from lowering.common.errors import DEPENDS_ON_DATA, Unsupported
from lowering.common.intervals import INT32_RANGE, Interval
from lowering.common.traits import Trait, operators_with
from lowering.core.registry import SHARED, Registry, Site, Sizes
from lowering.core.sizes import Dim
from lowering.core.sums import SHORT_SUM
from lowering.core.tensor import Tensor
from lowering.fallbacks.scan import cumulative
from lowering.mlir.module import element_name
from lowering.ops import activations, casts, pooling, reductions
from lowering.ops.convolution import Sliding, sliding
from lowering.tosa import contractions, views
from lowering.tosa.emitter import MAX_KERNEL
from lowering.tosa.native import native, recall, reduced, remember
from lowering.tosa.views import array_of

RULES = Registry(parent=SHARED)

_NATIVE = (FLOAT16, FLOAT)


def _refuse_data_shaped(op_type: str) -> None:
    shared = SHARED.rules[op_type][0].function

    @RULES.instead_of(shared)
    def lower(*operands: Tensor | None, **attributes: Any) -> Any:
        deciding = operands[1:] if op_type == "Compress" else operands
        if any(x is not None and array_of(x) is None for x in deciding):
            raise Unsupported(f"the shape of {op_type}'s {DEPENDS_ON_DATA}; TOSA's are static")
        return shared(*operands, **attributes)


for _op_type in operators_with(Trait.DATA_DEPENDENT_SHAPE):
    _refuse_data_shaped(_op_type)


def _is_native(x: Tensor) -> bool:
    return x.dtype in _NATIVE and array_of(x) is None


def clamp(x: Tensor, low: float, high: float) -> Tensor:
    def attribute(number: float) -> str:
        array = np.array(number, x.dtype.numpy())
        return f"{int(array.view(f'u{array.itemsize}')):#x} : {element_name(x.dtype)}"

    y = native("clamp", x, min_val=attribute(low), max_val=attribute(high))
    return remember(y, "above -inf", y) if low > -math.inf else y


@RULES.instead_of(activations.relu)
def relu(x: Tensor) -> Tensor:
    return clamp(x, 0, math.inf) if _is_native(x) else activations.relu(x)


@RULES.instead_of(activations.clip)
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    ends = zip((min, max), finite_range(x.dtype), strict=True)
    low, high = (array_of(x.lift(end if given is None else given)) for given, end in ends)
    if _is_native(x) and low is not None and high is not None and low.item() <= high.item():
        return clamp(x, low.item(), high.item())
    if x.dtype.is_integer():  # This way the bounds show in the result's.
        y = x if min is None else x.maximum(x.lift(min).reshape([]))
        return y if max is None else y.minimum(x.lift(max).reshape([]))
    return activations.clip(x, min, max)


@RULES.instead_of(activations.sigmoid)
def sigmoid(x: Tensor) -> Tensor:
    return native("sigmoid", x) if _is_native(x) else activations.sigmoid(x)


@RULES.instead_of(activations.softmax)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    """A row of -inf gives NaN whatever is taken for its maximum, so the plain op will do."""
    if not _is_native(x):
        return activations.softmax(x, axis=axis)
    e = (x - reduced("max", x, x.axes(axis))).exp()
    return e / e.sum(axis, keepdims=True)


@RULES.instead_of(casts.bit_cast)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    if x.dtype in FLOATS and DataType(to) != x.dtype and array_of(x) is None:
        raise Unsupported("TOSA cannot show the bits of a NaN")
    return casts.bit_cast(x, to=to)


@RULES.instead_of(reductions.arg_max)
def arg_max(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    if not _is_native(x) or x.shape[x.axis(axis)] == 1:
        return reductions.arg_max(
            x, axis=axis, keepdims=keepdims, select_last_index=select_last_index
        )
    axis, shape = x.axis(axis), views.static(x.shape)
    # Upstream's lowering starts from the least finite value, so in a row of it and -inf, it loses.
    is_low_row = reduced("all", x <= finite_range(x.dtype)[0], [axis])
    x = (is_low_row & (x > -math.inf)).where(0, x)
    x = x.flip(axis) if select_last_index else x
    fitted, at = views.around(shape, axis)
    source = views.emitter_of(x).tosa(
        "argmax", INT32, fitted[:at] + fitted[at + 1 :], views.value(x, fitted), axis=f"{at} : i32"
    )
    y = views.result(
        x, source, INT64, shape[:axis] + shape[axis + 1 :], Interval(0, shape[axis] - 1)
    )
    return (shape[axis] - 1 - y if select_last_index else y).unsqueeze([axis] if keepdims else [])


@RULES.instead_of(reductions.arg_min)
def arg_min(x: Tensor, **attributes: int) -> Tensor:
    return arg_max(-x, **attributes) if _is_native(x) else reductions.arg_min(x, **attributes)


@RULES.rule("ReduceMean", widen=True)
def reduce_mean(
    x: Tensor, axes: Sizes | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Tensor:
    def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
        """The shared rule takes integers through double."""
        if x.dtype in FLOATS or array_of(x) is not None:
            return reductions.reduce_mean(x, axes)
        return _whole_mean(x.cast(INT64), axes).cast(x.dtype) if axes else x

    return reductions.over_axes(mean, x, axes, keepdims, noop_with_empty_axes)


def _whole_mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """If the sum may not fit, quotients and remainders are summed apart."""
    count, known = math.prod(views.static(x.shape[axis] for axis in axes)), views.bounds_of(x)
    if (
        min(count, known.magnitude) * count > INT32_RANGE.high
        or known.magnitude * count <= INT32_RANGE.high
    ):
        return x.mean(axes, keepdims=True)
    rest = x.apply("rem", count).sum(axes, keepdims=True)
    near = ((x / count).sum(axes, keepdims=True) + rest / count).within(*known)
    rest = rest.apply("rem", count)
    to_zero = ((near < 0) & (rest > 0)).cast(INT64) - ((near > 0) & (rest < 0)).cast(INT64)
    return (near + to_zero).within(*known)


@RULES.instead_of(reductions.cum_sum)
def cum_sum(x: Tensor, axis: Sequence[Dim], *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return cumulative("add", x, axis[0], exclusive, reverse)


@RULES.instead_of(reductions.cum_prod)
def cum_prod(x: Tensor, axis: Sequence[Dim], *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return cumulative("mul", x, axis[0], exclusive, reverse)


def _pool_way(x: Tensor, attributes: dict[str, Any]) -> Sliding | None:
    """The pool's way over `x`, if TOSA's pools can go it."""
    named = {name: attributes.get(name) for name in ("pads", "strides", "dilations")}
    kernel = attributes["kernel_shape"]
    way = sliding(
        x, kernel, attributes["auto_pad"], **named, ceil_mode=attributes.get("ceil_mode", 0)
    )
    ends = [a + b for a, b in zip(way.after, way.overhang, strict=True)]
    pads = zip(views.static([*way.before, *ends]), [*kernel, *kernel], strict=True)
    is_plain = len(kernel) <= 2 and set(way.window.dilations) == {1}
    fits = max(*kernel, *way.window.strides) <= MAX_KERNEL and all(pad < n for pad, n in pads)
    has_op = _is_native(x) or (x.dtype == INT8 and array_of(x) is None)
    return way if is_plain and fits and has_op and 0 not in way.window.positions else None


def _pool(name: str, x: Tensor, way: Sliding, before: Sequence[Dim], **attributes: str) -> Tensor:
    x, padding = contractions.fitted(x, views.static(before), way.window)
    zeros = [views.emitter_of(x).zero_point(x.dtype)] * 2 if name == "avg_pool2d" else []
    channels, kernel = (
        (views.static(x.shape)[1], x.dtype),
        contractions.kernel_attribute(way.window),
    )
    return contractions.windowed(
        name, x, channels, way.window, padding, zeros, kernel=kernel, **attributes
    )


@RULES.instead_of(pooling.max_pool)
def max_pool(x: Tensor, *, site: Site, **attributes: Any) -> list[Tensor]:
    if site.results > 1 or (way := _pool_way(x, attributes)) is None:
        return pooling.max_pool(x, site=site, **attributes)
    y = _pool("max_pool2d", x, way, way.before)
    if x.dtype == INT8 or recall(x, "above -inf"):
        return [y]
    # Upstream's lowering starts from the least finite value, and so never gives -inf.
    has_more = _pool("max_pool2d", x.eq(-math.inf).where(0, x.lift(1)), way, way.before) > 0
    return [has_more.where(y, -math.inf)]


@RULES.instead_of(pooling.average_pool)
def average_pool(x: Tensor, **attributes: Any) -> Tensor:
    is_long = math.prod(attributes["kernel_shape"]) > SHORT_SUM
    if is_long or (way := _pool_way(x, attributes)) is None:
        return pooling.average_pool(x, **attributes)
    if not attributes.get("count_include_pad"):
        return _pool("avg_pool2d", x, way, way.before, acc_type="f32")
    padded = x.pad([0, 0, *way.before], [0, 0, *way.after])
    return _pool("avg_pool2d", padded, way, [0] * len(way.before), acc_type="f32")
