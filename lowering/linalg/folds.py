"""Changes to a weight's layout that are made while lowering, and not on every run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence

from lowering.core.constant import Constant
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.core.weights import Weights


class Folds:
    """Each method returns the changed weight, or None if the change must wait for run time."""

    def __init__(self, weights: Weights, pinned: Collection[str]) -> None:
        self._weights = weights
        self._pinned = pinned
        self._sliced = Counter[object]()

    def transpose(self, x: Tensor, order: Sequence[int]) -> Constant | None:
        weight = self._weight(x)
        return weight.transposed(order) if weight else None

    def reshape(self, x: Tensor, shape: Shape) -> Constant | None:
        weight, static = self._weight(x), _numbers(shape)
        return weight.reshaped(static) if weight and static else None

    def slice(
        self, x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Shape
    ) -> Constant | None:
        """Slices may overlap, so a weight's are stored only until they add up to its own size."""
        weight, firsts, counts = self._weight(x), _numbers(starts), _numbers(shape)
        if not (weight and firsts and counts):
            return None
        self._sliced[key := (weight.tensor, weight.slices)] += math.prod(counts)
        if self._sliced[key] > weight.tensor.size:
            return None
        axes = zip(firsts, counts, steps, strict=True)
        return weight.sliced(range(first, first + n * step, step) for first, n, step in axes)

    def _weight(self, x: Tensor) -> Constant | None:
        """The caller passes a weight that stays outside, and a pinned one has its own buffer."""
        if not isinstance(weight := x.handle, Constant):
            return None
        is_fixed = self._weights.stays_outside(weight.tensor) or weight.tensor.name in self._pinned
        return None if is_fixed else weight


def _numbers(dims: Sequence[Dim]) -> list[int]:
    """Returns nothing unless all are static."""
    numbers = [dim for dim in dims if isinstance(dim, int)]
    return numbers if len(numbers) == len(dims) else []
