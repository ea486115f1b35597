"""Reductions and cumulative sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lowering.common.dtypes import DOUBLE, FLOATS, neutral
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.builder import Iteration
from lowering.core.registry import Sizes, rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor
from lowering.ops.axes import from_front, marks, marks_of, static, without
from lowering.ops.taps import saturated

Reduction = Callable[[Tensor, Sequence[int]], Tensor]


def reduction(op_type: str, *, widen: bool = True) -> Callable[[Reduction], Reduction]:
    """Register a Reduce operator. The function gets plain axes, and keeps them with size 1."""

    def register(function: Reduction) -> Reduction:
        @rule(op_type, widen=widen)
        def lower(
            x: Tensor,
            axes: Tensor | Sequence[Dim] | None = None,
            *,
            keepdims: int,
            noop_with_empty_axes: int = 0,
        ) -> Tensor:
            if isinstance(axes, Tensor) and not isinstance(axes.size, int):
                return _over_any_number(function, x, axes, keepdims, noop_with_empty_axes)
            axes = axes.sizes() if isinstance(axes, Tensor) else axes
            return over_axes(function, x, axes, keepdims, noop_with_empty_axes)

        return function

    return register


def over_axes(
    function: Reduction, x: Tensor, axes: Sequence[Dim] | None, keepdims: int, none_if_empty: int
) -> Tensor:
    if (known := static(axes or [])) is None:
        marked = marks(x.builder, axes or [], x.rank)
        result = _over_marked(function, x, marked)
        return (
            result if keepdims else result.reshape(without(result.shape, marked, len(axes or [])))
        )
    listed = x.axes(known or ([] if none_if_empty else None))
    result = function(x, listed)
    return result if keepdims else result.squeeze(listed)


def _over_any_number(
    function: Reduction, x: Tensor, axes: Tensor, keepdims: int, none_if_empty: int
) -> Tensor:
    """For axes whose number is known only at run time."""
    if not keepdims:
        raise Unsupported("the number of axes decides the result's rank, and is not static")
    means_all = 0 if none_if_empty else sizes.equal(axes.size, 0)
    return _over_marked(function, x, [sizes.either(means_all, m) for m in marks_of(axes, x.rank)])


def _over_marked(function: Reduction, x: Tensor, marked: Sequence[Dim]) -> Tensor:
    """Each axis becomes two, one kept and one reduced. The one that it is not has size 1."""
    kept = [sizes.select(mark, 1, dim) for mark, dim in zip(marked, x.shape, strict=True)]
    reduced = [sizes.select(mark, dim, 1) for mark, dim in zip(marked, x.shape, strict=True)]
    doubled = x.reshape(dim for pair in zip(kept, reduced, strict=True) for dim in pair)
    return function(doubled, range(1, doubled.rank, 2)).reshape(kept)


@reduction("ReduceSum")
def reduce_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.sum(axes, keepdims=True)


@reduction("ReduceProd")
def reduce_prod(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.prod(axes, keepdims=True)


@reduction("ReduceMax", widen=False)
def reduce_max(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.max(axes, keepdims=True)


@reduction("ReduceMin", widen=False)
def reduce_min(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.min(axes, keepdims=True)


@reduction("ReduceMean")
def reduce_mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    if x.dtype in FLOATS or not axes:
        return x.mean(axes, keepdims=True) if axes else x
    count = sizes.maximum(sizes.product(x.shape[axis] for axis in axes), 1)  # Integers have no NaN.
    return saturated(reduce_sum(_real(x), axes) / count, x)


@reduction("ReduceSumSquare")
def reduce_sum_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce_sum(x * x, axes)


@reduction("ReduceL1")
def reduce_l1(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce_sum(x.abs(), axes)


@reduction("ReduceL2")
def reduce_l2(x: Tensor, axes: Sequence[int]) -> Tensor:
    return saturated(reduce_sum_square(_real(x), axes).sqrt(), x)


@reduction("ReduceLogSum")
def reduce_log_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce_sum(_real(x), axes).log().cast(x.dtype)


@reduction("ReduceLogSumExp")
def reduce_log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    top = reduce_max(_real(x), axes)
    shift = (top.abs() < math.inf).where(top, 0)
    return (reduce_log_sum((_real(x) - shift).exp(), axes) + shift).cast(x.dtype)


def _real(x: Tensor) -> Tensor:
    """Integers go through double, as in ONNX Runtime, so that their sum cannot wrap."""
    return x if x.dtype in FLOATS else x.cast(DOUBLE)


@rule("ArgMax")
def arg_max(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    x.builder.require(sizes.less(0, x.shape[x.axis(axis)]), "the axis is empty")
    return position_of(x.max(axis, keepdims=True), x, axis, keepdims, select_last_index)


@rule("ArgMin")
def arg_min(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    x.builder.require(sizes.less(0, x.shape[x.axis(axis)]), "the axis is empty")
    return position_of(x.min(axis, keepdims=True), x, axis, keepdims, select_last_index)


def position_of(extreme: Tensor, x: Tensor, axis: int, keepdims: int, last: int) -> Tensor:
    """Finds an extreme by two reductions that back ends may split. NaN wins, as in NumPy."""
    count = x.shape[axis]
    found = x.eq(extreme) | x.ne(x) if x.dtype in FLOATS else x.eq(extreme)
    if last:
        return found.where(x.positions(axis), 0).max(axis, keepdims)
    return found.where(x.positions(axis), count).min(axis, keepdims)


@rule("CumSum", widen=True)
def cum_sum(x: Tensor, axis: Sizes, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return cumulative("add", x, axis[0], exclusive, reverse)


@rule("CumProd", widen=True)
def cum_prod(x: Tensor, axis: Sizes, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return cumulative("mul", x, axis[0], exclusive, reverse)


def cumulative(combine: str, x: Tensor, axis: Dim, exclusive: int = 0, reverse: int = 0) -> Tensor:
    if not isinstance(axis, int):
        [front] = from_front(x.builder, [axis], x.rank)
        tests = (sizes.less, sizes.equal, lambda a, b: sizes.less(b, a))
        three = [
            sizes.product(sizes.select(test(i, front), dim, 1) for i, dim in enumerate(x.shape))
            for test in tests
        ]
        return cumulative(combine, x.reshape(three), 1, exclusive, reverse).reshape(x.shape)
    rows = x.moveaxis(axis, 0)
    count = length = rows.shape[0]
    if not isinstance(length, int):  # IREE frees the start of a loop that does not run too soon.
        count, none = length + 1, [0] * x.rank
        rows = rows.pad(none, [1, *none[1:]], neutral(combine, x.dtype))
    x.builder.commit(rows)

    def step(iteration: Dim, carried: Sequence[Tensor]) -> Iteration:
        total = carried[0].apply(
            combine, rows.at(0, count - 1 - iteration if reverse else iteration)
        )
        x.builder.commit(total)
        return Iteration([total], [carried[0] if exclusive else total])

    start = x.lift(neutral(combine, x.dtype)).broadcast(rows.shape[1:])
    _, totals = x.builder.loop(count, [start], step)
    return (totals.flip(0) if reverse else totals).slice(0, 0, length).moveaxis(0, axis)
