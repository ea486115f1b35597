"""Operators that sort and select."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lowering.common.dtypes import BOOL, FLOATS, INT32, INT64, INTEGERS
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard._axes import (
    along,
    as_matrix,
    larger,
    moved,
    padded_at_end,
    size_given_by,
)
from onnx_norm.rewriter.expr import Expr, op, results
from onnx_norm.targets.guards import guards_of
from onnx_norm.targets.patterns import Pattern

# The keys are int32, which bounds an axis's length. A run-time K has at most so many bits.
_PAST_POSITIONS, _KEY_BITS, _COUNT_BITS = 2**29, 31, 24
_USUAL_RANK = 4


@decomposition(
    "TopK",
    since=11,
    uses="Concat Equal Gather Max Pad Shape Slice TopK Unsqueeze",
    lifts="zero-count",
    guards=True,
    when=lambda x: x.rank > 0,
)
def top_k_of_some(x: Expr, count: Expr, *, axis: int, **attributes: Any) -> Sequence[Expr]:
    """Takes at least one element, which an empty axis is given for that, and then the first K."""
    if isinstance(size := x.size(axis), Expr) or not size:
        x = padded_at_end(x, axis, size.eq(0).cast(INT64) if isinstance(size, Expr) else 1)
    some = x.vector(larger(size_given_by(count), 1))
    found = results("TopK", 2, x, some, axis=axis, **attributes)
    return [op.Slice(y, x.vector(0), count, axes=[axis]) for y in found]


def _has_some(x: Expr, count: Expr, *, site: Site) -> bool:
    if count.elements is None:
        return x.rank > 0 and Pattern.ZERO_COUNT in guards_of(site.node)
    return x.rank > 0 and 0 < count.elements.item() <= _PAST_POSITIONS


@decomposition(
    "TopK",
    since=11,
    uses="""Add Concat CumSum Div Equal Gather GatherElements Less Mul Not Range Reshape Shape Slice
    Sub TopK Unsqueeze""",
    lifts="tied-indices",
    guards=True,
    when=_has_some,
)
def stable_top_k(x: Expr, count: Expr, *, axis: int, largest: int, sorted: int) -> Sequence[Expr]:
    """Keeps equal elements in the order of their positions, by sorts of distinct keys.

    That takes three more sorts for a K of up to 32,768, and six for a run-time one.
    """

    def top(keys: Expr, largest: int) -> list[Expr]:
        return results("TopK", 2, keys, count, axis=axis, largest=largest)

    k, (values, _) = size_given_by(count), top(x, largest)
    # The elements that beat the last one, and then its equals, each by position.
    last = values.slice(axis, k - 1, k)
    merit = (last < x if largest else x < last).cast(INT32) * 2 + op.Equal(x, last).cast(INT32)
    positions = along(x.arange(x.size(axis)).cast(INT32), axis, x.rank)
    _, chosen = top(positions - merit * _PAST_POSITIONS, 0)
    # Those by value, and within each run of equal values by their order in `chosen`. A key has
    # the run's number, and as many of the order's next bits as fit.
    _, order = top(op.GatherElements(x, chosen, axis=axis), largest)
    bits = max(k - 1, 1).bit_length() if isinstance(k, int) else _COUNT_BITS
    keys, width = values, min(bits, _KEY_BITS - bits)
    for shift in reversed(range(0, bits, width)):
        earlier = op.Concat(keys.slice(axis, 0, 1), keys.slice(axis, 0, k - 1), axis=axis)
        run = op.CumSum((~op.Equal(keys, earlier)).cast(INT32), x.index(axis))
        digit = order.cast(INT32) // 2**shift if shift else order.cast(INT32)
        if shift + width < bits:
            digit -= digit // 2**width * 2**width
        keys, stable = top(run * 2**width + digit, 0)
        order = op.GatherElements(order, stable, axis=axis)
    return values, op.GatherElements(chosen, order, axis=axis)


@decomposition(
    "TopK",
    since=10,
    uses="Concat Gather Mul Reshape Shape TopK Transpose Unsqueeze",
    lifts="leading-axis rank",
    when=lambda x: x.rank > 0,
)
def top_k_of_rows(x: Expr, count: Expr, *, axis: int, **attributes: Any) -> Sequence[Expr]:
    """Moves the axis to the end, and merges the others if they are many."""
    rows = moved(x, axis, -1)
    if x.rank <= _USUAL_RANK:
        found = results("TopK", 2, rows, count, **attributes)
    else:
        sizes = [*rows.leading_sizes(-1), size_given_by(count)]
        flat = results("TopK", 2, as_matrix(rows, x.rank - 1), count, **attributes)
        found = [y.reshape_to(*sizes) for y in flat]
    return [moved(y, -1, axis) for y in found]


@decomposition(
    "TopK",
    since=10,
    uses="Concat Gather Shape Slice TopK Unsqueeze",
    lifts="partial-sort",
    guards=True,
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
