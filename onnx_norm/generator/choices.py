"""Random choices of attributes, shapes and values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from lowering.common.dtypes import Array

T = TypeVar("T")

_FLOAT_EDGES = (0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 41.0, 1e-6, 100.0, -100.0, 1e4)
_NON_FINITE = (np.inf, -np.inf, np.nan)


class Choices:
    def __init__(self, rng: np.random.Generator, opset: int) -> None:
        self.rng, self.opset = rng, opset
        self.has_edge_values = True

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def pick(self, *options: T) -> T:
        return options[self.rng.integers(len(options))]

    def maybe(self, *options: T) -> T | None:
        """Returns one of the options or, as often as not, None, which leaves an attribute out."""
        return self.pick(*options) if self.chance(0.5) else None

    def flag(self) -> int | None:
        return self.pick(None, 0, 1, 1)

    def integer(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, max(least, most) + 1))

    def integers(self, count: int, least: int, most: int) -> list[int]:
        return [self.integer(least, most) for _ in range(count)]

    def signed(self, axis: int, rank: int) -> int:
        """Returns the axis, counted from either end where the opset allows that."""
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def axis(self, rank: int) -> int:
        return self.signed(self.integer(0, rank - 1), rank)

    def axes(self, rank: int, least: int = 1) -> list[int]:
        """Returns distinct axes, in any order."""
        chosen = self.rng.permutation(rank)[: self.integer(least, rank)]
        return [self.signed(int(axis), rank) for axis in chosen]

    def broadcastable(self, shape: Sequence[int]) -> list[int]:
        """Returns a shape that broadcasts to this one."""
        kept = shape[self.pick(0, self.integer(0, len(shape))) :]
        return [1 if self.chance(0.3) else size for size in kept]

    def values(self, shape: Sequence[int], dtype: Any, edges: str = "") -> Array:
        """Returns small values with ties. `edges` mixes in "finite" or "all" awkward ones."""
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind in "iu":
            plain = self.rng.integers(0 if dtype.kind == "u" else -9, 10, shape).astype(dtype)
            limits = np.iinfo(np.int32 if dtype.itemsize == 8 else dtype)
            awkward: Sequence[float] = (limits.min, limits.max, limits.max - 1, 0)
        else:
            plain = self.rng.standard_normal(shape) * 2
            plain = np.asarray(np.round(plain * 2) / 2 if self.chance(0.3) else plain, dtype)
            awkward = _FLOAT_EDGES + (_NON_FINITE if edges == "all" else ())
        if not (edges and self.has_edge_values) or self.chance(0.6):
            return np.asarray(plain)
        others = np.asarray(self.rng.choice(awkward, shape)).astype(dtype)
        return np.where(self.rng.random(shape) < 0.4, others, plain)

    def between(self, shape: Sequence[int], low: float, high: float, dtype: Any) -> Array:
        """Returns values from `low` to `high`, both included."""
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.rng.uniform(low, high, shape), dtype)
        return np.asarray(self.rng.integers(int(low), int(max(low, high)) + 1, shape)).astype(dtype)
