"""Random values of one element type."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import Array, finite_range
from onnx_norm.types.elements import convert

# Among these is one for each operator's domain, and for most differences of two operands.
TAME_INTERVALS = (
    *((0.1, 3), (1, 9), (0.05, 0.95), (1, 2), (-0.95, 0.95)),
    *((4, 9), (10, 99), (-3, -0.1), (0, 1), (1, 1)),
)
# Floats go this many powers of ten either way, or as far as a constant of the model.
DECADES = 4
# A larger constant stands for infinity. The square of this one is still a float.
MAX_FLOAT_THRESHOLD = 1e12

_EDGE_FLOATS = (0, -0.0, 1, -1, 0.5, -0.5, 1.5, -1.5, 2.5, -2.5, 2, -2, 3, -3, 7.25, 1e-3)
_EDGE_INTEGERS = (0, 1, -1, 2, -2, 3, -3, 7, 10)
# Just too large for each narrower type, and odd.
_LARGE_INTEGERS = tuple(
    sign * (2**n + 1) for n in (7, 8, 11, 16, 24, 31, 32, 53) for sign in (1, -1)
)


@dataclass(frozen=True)
class Sampler:
    rng: np.random.Generator
    dtype: ir.DataType
    shape: Sequence[int]
    thresholds: Sequence[float] = ()

    def ordinary(self) -> Array:
        if self.dtype.is_integer():
            return self.between(-4, 8)
        return self._floats(self.rng.standard_normal(self.shape))

    def between(self, low: float, high: float) -> Array:
        if not self.dtype.is_integer():
            return self._floats(self.rng.uniform(low, high, self.shape))
        least, greatest = finite_range(self.dtype)
        first = int(np.clip(math.ceil(low), least, greatest))
        last = int(max(first, min(math.floor(high), greatest)))
        return convert(np.asarray(self.rng.integers(first, last + 1, self.shape)), self.dtype)

    def scaled(self) -> Array:
        """All of one magnitude, so that none drowns the others in a sum."""
        if self.dtype.is_integer():
            size = 2 ** self.rng.uniform(1, min(self.dtype.bitwidth, 62))
            return self.between(-size, size)
        size = 10 ** self.rng.uniform(-DECADES, DECADES)
        return self._floats(size * self.rng.standard_normal(self.shape))

    def large(self) -> Array:
        """Past the knee of any activation, and past 8 bits."""
        return self.between(-1000, 1000) if self.dtype.is_integer() else self.between(-50, 50)

    def scattered(self) -> Array:
        """Each of its own magnitude."""
        if self.dtype.is_integer():
            shifts = self.rng.integers(0, self.dtype.bitwidth, self.shape)
            bits = self.rng.integers(-(2**63), 2**63, self.shape) >> (64 - self.dtype.bitwidth)
            return convert(np.asarray(bits >> shifts), self.dtype)
        sizes = 10 ** self.rng.uniform(-DECADES, DECADES, self.shape)
        return self._floats(sizes * self.rng.choice((-1, 1), self.shape))

    def edges(self) -> Array:
        """Zeros, ties and the ends of the type."""
        if not self.dtype.is_integer():
            return self._floats(self.rng.choice(_EDGE_FLOATS, self.shape))
        return self._integers((*_EDGE_INTEGERS * 2, *_LARGE_INTEGERS, *finite_range(self.dtype)))

    def near_thresholds(self) -> Array:
        """At the model's constants, and on both sides of them."""
        if self.dtype.is_integer():
            whole = [int(c) for c in self.thresholds if math.isfinite(c)]
            return self._integers([0, *(n for c in whole for n in (c - 1, c, c + 1, 2 * c, -c))])
        usable = [c for c in self.thresholds if not MAX_FLOAT_THRESHOLD < abs(c) < math.inf]
        factors = self.rng.choice((1, 1, 0.9, 1.1, 0.5, 2, 10, -1), self.shape)
        return self._floats(self.rng.choice([1, *usable], self.shape) * factors)

    def _floats(self, numbers: Array | float) -> Array:
        clipped = np.where(np.isinf(numbers), numbers, np.clip(numbers, *finite_range(self.dtype)))
        return convert(clipped, self.dtype)

    def _integers(self, choices: Sequence[float]) -> Array:
        low, high = finite_range(self.dtype)
        fitting = np.array([n for n in choices if low <= n <= high], self.dtype.numpy())
        return np.asarray(self.rng.choice(fitting, self.shape), self.dtype.numpy())


Distribution = Callable[[Sampler], Array]
EXTREMES: tuple[Distribution, ...] = (
    Sampler.large,
    Sampler.near_thresholds,
    Sampler.edges,
    Sampler.scattered,
    Sampler.scaled,
)
