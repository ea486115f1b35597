"""Comparing two random programs by the distributions of their outputs on one input."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.common.dtypes import Array
from onnx_norm.runtimes.clock import SpareTime

# Each sample takes two calls. With fewer than `DECISIVE_SAMPLES`, no difference is significant.
MIN_SAMPLES, DECISIVE_SAMPLES, MAX_SAMPLES = 2, 32, 512
# The chance that one statistic of two equal programs is taken to differ.
FALSE_ALARM = 1e-9
_CHANGE = "change between calls"


class Statistic(NamedTuple):
    output: str
    name: str


class Mismatch(NamedTuple):
    statistic: Statistic
    actual: float
    expected: float


class Samples:
    """Statistics of one program's outputs. All have the unit of the output's elements."""

    def __init__(self, call: Callable[[], Mapping[str, Any]]) -> None:
        self._call = call
        self.count = 0
        self.values: dict[Statistic, list[float]] = defaultdict(list)

    def draw(self) -> None:
        with np.errstate(all="ignore"):
            for statistic, number in _statistics(_numbers(self._call()), _numbers(self._call())):
                self.values[statistic].append(number)
        self.count += 1

    def changing_outputs(self) -> set[str]:
        changes = (key for key, numbers in self.values.items() if any(numbers))
        return {key.output for key in changes if key.name == _CHANGE}


def mismatches(actual: Samples, expected: Samples, slack: Mapping[str, float]) -> list[Mismatch]:
    """At most one for each output. `slack` is how far rounding errors may move its elements."""
    for _ in SpareTime().rounds(MIN_SAMPLES, MAX_SAMPLES):
        expected.draw()
        actual.draw()
    # Time is up, but an output that has not changed yet is worth waiting for.
    while (
        actual.count < DECISIVE_SAMPLES and expected.changing_outputs() - actual.changing_outputs()
    ):
        expected.draw()
        actual.draw()
    found: dict[str, Mismatch] = {}
    for key, wanted in expected.values.items():
        # A statistic combines up to four elements.
        if (own := actual.values.get(key)) and _differ(own, wanted, 4 * slack[key.output]):
            found.setdefault(key.output, Mismatch(key, float(np.mean(own)), float(np.mean(wanted))))
    return list(found.values())


def _numbers(outputs: Mapping[str, Any]) -> dict[str, Array]:
    """The numeric tensors as doubles, with 0 for what is not finite."""
    return {
        name: np.nan_to_num(y.astype(float), posinf=0, neginf=0)
        for name, y in outputs.items()
        if isinstance(y, np.ndarray) and y.dtype.kind not in "OSUc"
    }


def _statistics(
    first: Mapping[str, Array], second: Mapping[str, Array]
) -> Iterator[tuple[Statistic, float]]:
    """The difference of two calls is noise alone. It shows what repeats in or across outputs."""
    earlier: dict[tuple[int, ...], tuple[str, Array]] = {}
    for output, y in first.items():
        if y.shape != second[output].shape:
            yield Statistic(output, _CHANGE), math.inf
            continue
        noise = y - second[output]
        yield Statistic(output, _CHANGE), _root_mean_square(noise)
        yield Statistic(output, "mean"), float(y.sum() / max(y.size, 1))
        yield Statistic(output, "magnitude"), _root_mean_square(y)
        for axis in range(y.ndim):
            steps = np.diff(noise, axis=axis)
            yield Statistic(output, f"change of noise along axis {axis}"), _root_mean_square(steps)
        if y.shape in earlier:
            other, its_noise = earlier[y.shape]
            name = f"distance from the noise of '{other}'"
            yield Statistic(output, name), _root_mean_square(noise - its_noise)
        earlier[y.shape] = output, noise


def _root_mean_square(x: Array) -> float:
    return math.sqrt(np.square(x).sum() / max(x.size, 1))


def _differ(some: Sequence[float], others: Sequence[float], slack: float) -> bool:
    """The two-sample test of Kolmogorov and Smirnov, in which a shift by `slack` does not count."""

    def lead(a: Array, b: Array) -> float:
        shares = np.searchsorted(a, a, "right") / a.size
        return float((shares - np.searchsorted(b, a + slack, "right") / b.size).max())

    a, b = np.sort(some), np.sort(others)
    critical = math.sqrt(math.log(2 / FALSE_ALARM) / 2 * (1 / a.size + 1 / b.size))
    return max(lead(a, b), lead(b, a)) > critical
