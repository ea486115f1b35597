"""Operators that make a tensor out of attributes and sizes."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType

from lowering import sizes
from lowering.dtypes import DOUBLE, FLOAT, FLOATS, INT64
from lowering.ops.layout import checked_shape
from lowering.registry import Site, Sizes, rule
from lowering.tensor import Tensor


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
        count = ((limit - start).cast(DOUBLE) / delta.cast(DOUBLE)).ceil().item()
    else:
        count = sizes.ceil_divide(limit.item() - start.item(), delta.item())
    return start + start.builder.arange(sizes.maximum(count, 0)).cast(start.dtype) * delta


@rule("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    return (
        (x.positions(1) - x.positions(0)).eq(k).cast(x.dtype if dtype is None else DataType(dtype))
    )


@rule("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    [count] = checked_shape(indices.builder, [depth.item()])
    chosen = indices.cast(INT64).unsqueeze([axis])
    classes = indices.builder.arange(count).along(chosen.axis(axis), chosen.rank)
    return (classes.eq(chosen) | (classes - count).eq(chosen)).where(
        values.at(0, 1), values.at(0, 0)
    )
