"""The operators for which StableHLO has an op that no primitive stands for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowering.common.dtypes import INT64
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.registry import SHARED, Registry
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor
from lowering.ops import indexing, reductions, sorting
from lowering.ops.layout import checked_shape
from lowering.stablehlo import contractions
from lowering.stablehlo.dimensions import is_static
from lowering.stablehlo.emitter import emitter_of

RULES = Registry(parent=SHARED)


def _cumulative(
    combine: str, x: Tensor, axis: Sequence[Dim], *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    if not isinstance(axis[0], int):
        raise Unsupported("the axis is not constant")
    along = x.axis(axis[0])
    if not is_static(x.shape):
        return reductions.cumulative(combine, x, along, exclusive, reverse)
    return x if 0 in x.shape else contractions.cumulative(combine, x, along, exclusive, reverse)


RULES.instead_of(reductions.cum_sum)(functools.partial(_cumulative, "add"))
RULES.instead_of(reductions.cum_prod)(functools.partial(_cumulative, "mul"))


@RULES.instead_of(sorting.top_k)
def top_k(
    x: Tensor, k: Sequence[Dim] | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    """A stable sort, so that equal elements keep their order."""
    axis, counts = x.axis(axis), [k] if isinstance(k, int) else k
    if len(counts) != 1:
        raise Unsupported("K must have one element")
    counts = checked_shape(x.builder, emitter_of(x).dimensions.checked(counts))
    x.builder.require(sizes.less(counts[0], x.shape[axis] + 1), "K is larger than the axis")
    before: Callable[..., Tensor] = (
        (lambda a, b, *_: sorting.less(b, a)) if largest else (lambda a, b, *_: sorting.less(a, b))
    )
    emitter, operands = emitter_of(x), [x, x.positions(axis).broadcast(x.shape)]
    op = emitter.with_body(
        "sort",
        [emitter.tensor_type(each.dtype, x.shape) for each in operands],
        operands,
        [x.dtype, x.dtype, INT64, INT64],
        before,
        dimension=f"{axis} : i64",
        is_stable="true",
    )
    return [
        Tensor(x.builder, each.dtype, x.shape, value).slice(axis, 0, counts[0])
        for each, value in zip(operands, op.results, strict=True)
    ]


def _deciding(op_type: str, x: Tensor) -> Any:
    if x.constant is None:
        raise Unsupported(f"the shape of {op_type}'s result depends on data")
    return x.constant


@RULES.instead_of(indexing.non_zero)
def non_zero(x: Tensor) -> Tensor:
    return x.builder.constant(np.nonzero(np.atleast_1d(_deciding("NonZero", x))), INT64)


@RULES.instead_of(sorting.compress)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if condition.rank != 1:
        raise Unsupported("the condition must have rank 1")
    if axis is None:
        x, axis = x.reshape([x.size]), 0
    places, length = np.flatnonzero(_deciding("Compress", condition)), x.shape[x.axis(axis)]
    # As in ONNX Runtime, a condition that is too long is cut short.
    count = sizes.total(sizes.less(int(place), length) for place in places)
    return x.take(axis, x.builder.constant(places, INT64).slice(0, 0, count))
