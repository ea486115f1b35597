"""Operators that make a tensor out of attributes and sizes."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE, FLOAT, FLOATS, INT64
from lowering.core import sizes
from lowering.core.builder import Builder
from lowering.core.registry import Site, Sizes, rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor
from lowering.ops.layout import checked_shape
from lowering.ops.taps import to_index


@rule("Constant")
def constant(
    *,
    site: Site,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    if value is not None:
        return value
    if (floats := value_floats if value_float is None else value_float) is not None:
        return site.builder.constant(floats, FLOAT)
    return site.builder.constant((value_ints or []) if value_int is None else value_int, INT64)


@rule("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, site: Site, value: Tensor | None = None) -> Tensor:
    fill = site.builder.constant(0, FLOAT) if value is None else value.reshape([])
    return fill.broadcast(checked_shape(site.builder, shape))


@rule("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return x.builder.constant(x.shape[start:end], INT64)


@rule("Size")
def size_of(x: Tensor) -> Tensor:
    return x.builder.constant(x.size, INT64)


@rule("Range", widen=True)
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    start, limit, delta = (scalar.reshape([]) for scalar in (start, limit, delta))
    delta.ne(0).require("delta is zero")
    if start.dtype in FLOATS:
        # All in double, as in ONNX Runtime: a rounded difference can add an element.
        steps = ((limit.cast(DOUBLE) - start.cast(DOUBLE)) / delta.cast(DOUBLE)).ceil()
        (steps < 2.0**63).require("the number of elements is too large, or NaN")
        count = steps.maximum(0).item()
    else:
        count = _whole_steps(start.builder, start.item(), limit.item(), delta.item())
    return start + start.builder.arange(sizes.maximum(count, 0)).cast(start.dtype) * delta


def _whole_steps(builder: Builder, start: Dim, limit: Dim, delta: Dim) -> Dim:
    span = limit - start
    # Only a negative end can make the difference wrap.
    if (
        not isinstance(span, int)
        and start != 0
        and min(*sizes.bounds(start), *sizes.bounds(limit)) < 0
    ):
        has_its_sign = sizes.equal(sizes.less(start, limit), sizes.less(0, span))
        builder.require(has_its_sign, "start and limit are too far apart for int64")
    if isinstance(delta, int) and delta > 0:  # Adding delta - 1 first could overflow.
        return (sizes.maximum(span, 0) - 1) // delta + 1
    return sizes.ceil_divide(span, delta)


@rule("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    return (
        (x.positions(1) - x.positions(0)).eq(k).cast(x.dtype if dtype is None else DataType(dtype))
    )


@rule("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    [count], values = checked_shape(indices.builder, [depth.item()]), values.reshape([2])
    chosen = (to_index(indices.widened()) if indices.dtype in FLOATS else indices).cast(INT64)
    chosen = chosen.unsqueeze([axis])
    classes = indices.builder.arange(count).along(chosen.axis(axis), chosen.rank)
    return (classes.eq(chosen) | (classes - count).eq(chosen)).where(
        values.at(0, 1), values.at(0, 0)
    )
