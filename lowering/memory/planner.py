"""Offsets for buffers of known sizes and lifetimes, with as low a peak as a short search finds."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# Of buffers placed, and of their neighbours looked at, over all attempts. So a large or a crowded
# model gets only a few.
MAX_PLACEMENTS, MAX_NEIGHBOURS = 300_000, 10_000_000
MAX_ATTEMPTS = 1000


@dataclass(frozen=True)
class Buffer:
    """It is live at both `first` and `last`."""

    name: str
    size: int
    alignment: int
    first: int
    last: int


class _Attempt(NamedTuple):
    """`excess` is how far above the lower bound each buffer ends."""

    worst: int
    total: int
    excess: list[int]
    offsets: list[int]
    order: list[int]


# Each also gets the most bytes that are live at any time in the buffer's life.
_ORDERS: tuple[Callable[[Buffer, int], tuple[int, ...]], ...] = (
    lambda b, _: (-b.size, b.first),
    lambda b, _: (-b.size * (b.last - b.first + 1), b.first),
    lambda b, _: (b.first - b.last, -b.size),
    lambda b, crowd: (-crowd, b.first),
    lambda b, crowd: (-crowd, -b.last),
)


def live_bytes(buffers: Sequence[Buffer]) -> list[int]:
    """At each step. No plan's peak is below the greatest."""
    changes = [0] * (max((b.last for b in buffers), default=0) + 2)
    for b in buffers:
        changes[b.first] += b.size
        changes[b.last + 1] -= b.size
    return list(itertools.accumulate(changes))[:-1]


def peak(buffers: Sequence[Buffer], offsets: Sequence[int]) -> int:
    return max((offset + b.size for b, offset in zip(buffers, offsets, strict=True)), default=0)


def offsets_for(buffers: Sequence[Buffer]) -> list[int]:
    """First fit in a few orders; then, in the best, reorder around what ends above the bound."""
    neighbours, live = _neighbours(buffers), live_bytes(buffers)
    bound, crowds = max(live), [max(live[b.first : b.last + 1]) for b in buffers]
    numbers, chance = range(len(buffers)), random.Random(0)

    def attempt(order: list[int]) -> _Attempt:
        offsets = _first_fit(buffers, neighbours, order)
        excess = [max(at + b.size - bound, 0) for b, at in zip(buffers, offsets, strict=True)]
        return _Attempt(max(excess, default=0), sum(excess), excess, offsets, order)

    attempts = []
    for key in _ORDERS:
        ranks = [*map(key, buffers, crowds)]
        attempts.append(attempt(sorted(numbers, key=ranks.__getitem__)))
        if not attempts[-1].worst:
            break
    best = min(attempts)
    placements, pairs = max(len(buffers), 1), max(sum(map(len, neighbours)), 1)
    for _ in range(min(MAX_ATTEMPTS, MAX_PLACEMENTS // placements, MAX_NEIGHBOURS // pairs)):
        if not best.worst:
            break
        [culprit], order = chance.choices(numbers, best.excess), list(best.order)
        near = [culprit, *neighbours[culprit]]
        for _ in range(chance.randint(1, 3)):
            moved = order.pop(order.index(chance.choice([culprit, chance.choice(near)])))
            others = [i for i in near if i != moved]
            order.insert(
                order.index(chance.choice(others)) + chance.randint(0, 1) if others else 0, moved
            )
        other = attempt(order)
        best = other if other[:2] <= best[:2] else best
    return best.offsets


def _neighbours(buffers: Sequence[Buffer]) -> list[list[int]]:
    """For each buffer, those that are live with it."""
    found: list[list[int]] = [[] for _ in buffers]
    live: list[int] = []
    for i in sorted(range(len(buffers)), key=lambda i: buffers[i].first):
        live = [j for j in live if buffers[j].last >= buffers[i].first]
        found[i] += live
        for j in live:
            found[j].append(i)
        live.append(i)
    return found


def _first_fit(
    buffers: Sequence[Buffer], neighbours: Sequence[Sequence[int]], order: Sequence[int]
) -> list[int]:
    offsets = [0] * len(buffers)
    taken: list[tuple[int, int] | None] = [None] * len(buffers)
    for i in order:
        offset, size, alignment = 0, buffers[i].size, buffers[i].alignment
        for start, end in sorted(filter(None, map(taken.__getitem__, neighbours[i]))):
            if start >= offset + size:
                break
            if end > offset:
                offset = -(-end // alignment) * alignment
        offsets[i], taken[i] = offset, (offset, offset + size) if size else None
    return offsets
