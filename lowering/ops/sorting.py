"""Operators that sort and select."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lowering.common.dtypes import FLOATS, INT64
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.builder import Iteration
from lowering.core.registry import Site, Sizes, rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor
from lowering.ops.indexing import true_positions
from lowering.ops.layout import checked_shape
from lowering.ops.reductions import cumulative

# Given two tensors of indices: where the first one's key is strictly before the second one's.
Before = Callable[[Tensor, Tensor], Tensor]
# With shorter runs, choosing among them saves less than it costs.
_SHORTEST_RUN = 8


def less(a: Tensor, b: Tensor) -> Tensor:
    """Compares in a total order, in which NaN is the greatest, as in NumPy."""
    return (a < b) | (a.eq(a) & b.ne(b)) if a.dtype in FLOATS else a < b


def sorted_order(x: Tensor, axis: int, *, descending: bool = False) -> Tensor:
    """Returns the indices that sort `x` along `axis`. Equal elements keep their order."""
    axis = x.axis(axis)
    x.builder.commit(x)

    def before(i: Tensor, j: Tensor) -> Tensor:
        a, b = x.gather({axis: i}), x.gather({axis: j})
        return less(b, a) if descending else less(a, b)

    return _sort(x.positions(axis).broadcast(x.shape), axis, before)


def _sort(indices: Tensor, axis: int, before: Before) -> Tensor:
    """Sorts by a bitonic network, with ties going to the lower index.

    Each merge starts by mirroring its second half, so that every exchange moves the later key to
    the higher place. Then any length will do: a place whose partner is past the end stays as it is.
    """
    builder, count = indices.builder, indices.shape[axis]
    one, places = indices.lift(1), indices.positions(axis)

    def merge(level: Dim, runs: Sequence[Tensor]) -> Iteration:
        def exchange(iteration: Dim, carried: Sequence[Tensor]) -> Iteration:
            own = carried[0].within(0, count - 1)
            distance = (one << (level - iteration)).within(1, count)
            partners = places ^ one.lift(iteration).eq(0).where(2 * distance - 1, distance)
            other = own.gather({axis: (partners < count).where(partners, places)})
            is_first = before(own, other) | (~before(other, own) & (own < other))
            return Iteration([(is_first ^ (places < partners)).where(other, own)])

        return Iteration(builder.loop(level + 1, runs, exchange))

    if isinstance(count, int):
        levels: Dim = max(count - 1, 0).bit_length() if indices.size != 0 else 0
    else:
        levels = ((one << builder.arange(63)) < count).cast(INT64).sum().item()
        # Any order will do to start from. IREE cannot schedule a plain count that a loop shares.
        indices = count - 1 - indices
    return (
        indices if levels == 0 else builder.loop(levels, [indices], merge)[0].within(0, count - 1)
    )


@rule("TopK")
def top_k(
    x: Tensor, k: Sizes | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    """Always sorts, which gives one of the orders that `sorted=0` allows."""
    axis, counts = x.axis(axis), [k] if isinstance(k, int) else k
    if len(counts) != 1:
        raise Unsupported("K must have one element")
    [count] = checked_shape(x.builder, counts)
    x.builder.require(sizes.less(count, x.shape[axis] + 1), "K is larger than the axis")
    count = count if isinstance(count, int) else sizes.minimum(count, x.shape[axis])
    indices = _first(x, axis, count, descending=bool(largest))
    return [x.gather({axis: indices}), indices]


def _first(x: Tensor, axis: int, count: Dim, *, descending: bool) -> Tensor:
    """Returns the first `count` of `sorted_order`.

    They lie in the `count` runs whose best elements come first, or after the last whole run. So a
    few of many need only those sorted.
    """
    builder, length = x.builder, x.shape[axis]

    def by_sorting(keys: Tensor) -> Tensor:
        return sorted_order(keys, axis, descending=descending).take(axis, builder.arange(count))

    if not (isinstance(length, int) and isinstance(count, int) and count):
        return by_sorting(x)
    if (run := math.isqrt(length // count)) < _SHORTEST_RUN:
        return by_sorting(x)
    builder.commit(x)
    before, after, (runs, rest) = x.shape[:axis], x.shape[axis + 1 :], divmod(length, run)
    in_runs = x.slice(axis, 0, runs * run).reshape([*before, runs, run, *after])
    chosen = by_sorting(_best(in_runs, axis + 1, descending=descending))
    chosen = chosen.gather({axis: sorted_order(chosen, axis)})  # Ties go to the lower index.
    places = chosen.unsqueeze([axis + 1]) * run + in_runs.positions(axis + 1)
    places = places.reshape([*before, count * run, *after])
    if rest:
        ends = [rest if each == axis else 0 for each in range(x.rank)]
        padded = places.pad([0] * x.rank, ends, 0)
        beyond = padded.positions(axis) - count * run
        places = (beyond < 0).where(padded, beyond + runs * run)
    builder.commit(places := places.within(0, length - 1))
    return places.gather({axis: by_sorting(x.gather({axis: places}))})


def _best(x: Tensor, axis: int, *, descending: bool) -> Tensor:
    """Returns the element that comes first in the order of `less`, or last if `descending`."""
    if x.dtype not in FLOATS:
        return x.max(axis) if descending else x.min(axis)
    numbers = (is_number := x.eq(x)).cast(x.dtype)
    if descending:
        return (numbers.min(axis) > 0).where(x.max(axis), math.nan)
    return (numbers.max(axis) > 0).where(is_number.where(x, math.inf).min(axis), math.nan)


@rule("Unique", since=11)
def unique(x: Tensor, *, sorted: int, site: Site, axis: int | None = None) -> list[Tensor]:
    if axis is None:
        x, axis = x.reshape([x.size]), 0
    builder, items = x.builder, x.moveaxis(axis, 0)
    count = items.shape[0]
    before, places = _by_rows(items), builder.arange(count)
    order = _sort(places, 0, before)
    is_new = places.eq(0) | before(order.take(0, (places - 1).maximum(0)), order)
    starts = true_positions(is_new)
    firsts = order.take(0, starts)
    listed = starts.positions(0) if sorted else sorted_order(firsts, 0)
    firsts = firsts.take(0, listed)
    results = [x.take(axis, firsts), firsts]
    if site.results > 2:
        groups = cumulative("add", is_new.cast(INT64), 0) - 1
        groups = groups if sorted else _inverse(listed).take(0, groups)
        ends = starts.pad([0], [1], count).take(0, listed + 1)
        results += [groups.take(0, _inverse(order)), ends - starts.take(0, listed)]
    return results


def _by_rows(items: Tensor) -> Before:
    """Returns the lexicographic order of the slices along the first axis."""
    width = sizes.product(items.shape[1:])
    rows = items.reshape([items.shape[0], width])
    rows.builder.commit(rows)

    def before(i: Tensor, j: Tensor) -> Tensor:
        a, b = rows.take(0, i), rows.take(0, j)
        if width == 1:
            return less(a, b).squeeze(1)
        first_less, first_greater = (
            mask.where(a.positions(1), width).min(1) for mask in (less(a, b), less(b, a))
        )
        return first_less < first_greater

    return before


def _inverse(order: Tensor) -> Tensor:
    return order.lift(0).broadcast(order.shape).scatter([order], order.positions(0))


@rule("Compress", since=9)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if condition.rank != 1:
        raise Unsupported("the condition must have rank 1")
    if axis is None:
        x, axis = x.reshape([x.size]), 0
    # As in ONNX Runtime, a condition that is too long is cut short.
    count = sizes.minimum(condition.shape[0], x.shape[x.axis(axis)])
    return x.take(axis, true_positions(condition.slice(0, 0, count)))
