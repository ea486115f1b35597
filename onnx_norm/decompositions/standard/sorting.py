"""Operators that sort and select."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lowering.common.dtypes import BOOL, FLOATS, INT32, INTEGERS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.rewriter.expr import Expr, op, results

# The keys are int32, which bounds an axis's length, and the square of K.
_PAST_POSITIONS, _MOST = 2**29, 46_340


def _has_small_count(x: Expr, count: Expr) -> bool:
    return x.rank > 0 and count.elements is not None and 0 < count.elements.item() <= _MOST


@decomposition(
    "TopK",
    since=11,
    uses="""Add Concat CumSum Equal Gather GatherElements Less Mul Not Range Shape Slice Sub TopK
    Unsqueeze""",
    lifts="tied-indices",
    guards=True,
    when=_has_small_count,
)
def stable_top_k(x: Expr, count: Expr, *, axis: int, largest: int, sorted: int) -> Sequence[Expr]:
    """Keeps equal elements in the order of their positions, by sorts of distinct keys."""

    def top(keys: Expr, largest: int) -> list[Expr]:
        return results("TopK", 2, keys, count, axis=axis, largest=largest)

    assert count.elements is not None
    k, (values, _) = count.elements.item(), top(x, largest)
    # The elements that beat the last one, and then its equals, each by position.
    last = values.slice(axis, k - 1, k)
    merit = (last < x if largest else x < last).cast(INT32) * 2 + op.Equal(x, last).cast(INT32)
    positions = along(x.arange(x.size(axis)).cast(INT32), axis, x.rank)
    _, chosen = top(positions - merit * _PAST_POSITIONS, 0)
    # Those by value, and within each run of equal values by their order in `chosen`.
    _, order = top(op.GatherElements(x, chosen, axis=axis), largest)
    earlier = op.Concat(values.slice(axis, 0, 1), values.slice(axis, 0, k - 1), axis=axis)
    run = op.CumSum((~op.Equal(values, earlier)).cast(INT32), x.index(axis))
    _, stable = top(run * k + order.cast(INT32), 0)
    return values, op.GatherElements(chosen, op.GatherElements(order, stable, axis=axis), axis=axis)


@decomposition(
    "TopK", since=10, uses="Concat Gather Shape Slice TopK Unsqueeze", lifts="partial-sort"
)
def top_k_by_sort(x: Expr, count: Expr, *, axis: int, **attributes: Any) -> Sequence[Expr]:
    """Takes the first K of the whole sorted axis."""
    attributes.pop("sorted", None)
    whole = results("TopK", 2, x, x.vector(x.size(axis)), axis=axis, **attributes)
    return [op.Slice(y, x.vector(0), count, axes=[axis]) for y in whole]


@decomposition("NonZero", types=[*INTEGERS, *FLOATS], uses="NonZero")
def non_zero(x: Expr) -> Expr:
    """NonZero needs only a mask."""
    return op.NonZero(x.cast(BOOL))


@decomposition(
    "NonZero",
    uses="Concat Div Gather Max Mul NonZero Reshape Shape Sub",
    lifts="rank",
    when=lambda x: x.rank > 0,
)
def flat_non_zero(x: Expr) -> Expr:
    """Searches the flattened tensor, and then turns each position into an index."""
    flat, rows = op.NonZero(op.Reshape(x, shape=[-1])), []
    for size in reversed(x.sizes(range(1, x.rank))):
        # An empty tensor has no indices, but a divisor of 0 may be refused all the same.
        divisor = size if size.elements else op.Max(size, 1)
        outer = flat / divisor
        rows.append(flat - outer * divisor)
        flat = outer
    return op.Concat(flat, *reversed(rows), axis=0)
