"""Moving generated inputs into the operators' domains, by hill climbing."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from lowering.common.dtypes import Array
from onnx_norm.analysis.dataflow import inputs_behind
from onnx_norm.runtimes.clock import SpareTime
from onnx_norm.verification.domains import Hazard
from onnx_norm.verification.inputs.cases import Case
from onnx_norm.verification.inputs.distributions import EXTREMES
from onnx_norm.verification.inputs.generate import Feeds, Generator
from onnx_norm.verification.oracle import Oracle

# The most changes to try on an ordinary case, an extreme one, and one that the original rejects.
ORDINARY_STEPS, EXTREME_STEPS, BLIND_STEPS = 200, 16, 40
# Small inputs take many runs to meet the pairs of values that matter.
EXTREME_ELEMENTS, MIN_EXTREME_RUNS, MAX_EXTREME_RUNS = 4096, 20, 256

Counts = Mapping[Hazard, float]


class Search:
    def __init__(self, oracle: Oracle, generator: Generator) -> None:
        self._oracle, self._generator, self._rng = oracle, generator, generator.rng
        self._budget = SpareTime()
        self._inputs_behind = functools.cache(self._find_inputs_behind)

    def ordinary_cases(self) -> Iterator[Case]:
        return self._runnable(self._generator.ordinary())

    def cases_at_ends(self) -> Iterator[Case]:
        return self._runnable(self._generator.at_ends())

    def _runnable(self, generated: Iterator[Feeds]) -> Iterator[Case]:
        for feeds in generated:
            counts = self._oracle.hazards(feeds)
            if any(count and hazard.is_from_sizes for hazard, count in (counts or {}).items()):
                continue
            if case := self._climb(feeds, counts, None):
                yield case

    def extreme_cases(self, bases: list[Case]) -> Iterator[Case]:
        """With the shapes of cases that ran. Their values stand in where others do harm."""
        sizes = [x.size for case in bases[:1] for x in case.feeds.values() if x.size]
        if not sizes:
            return
        most = np.clip(EXTREME_ELEMENTS // min(sizes), MIN_EXTREME_RUNS, MAX_EXTREME_RUNS)
        for turn in SpareTime().rounds(len(EXTREMES), most):
            base = bases[0 if turn < len(EXTREMES) else turn % len(bases)].feeds
            counts = self._oracle.hazards(feeds := self._generator.extreme(base, turn))
            happened = [hazard for hazard, count in (counts or {}).items() if count]
            if happened and all(hazard.is_harmless for hazard in happened):
                yield Case(feeds, is_extreme=True)
            if case := self._climb(feeds, counts, base):
                yield case

    def _climb(self, feeds: Feeds, counts: Counts | None, base: Feeds | None) -> Case | None:
        """None if no values were found that the original accepts."""
        for step in self._budget.rounds(2, EXTREME_STEPS if base else ORDINARY_STEPS):
            suspects = self._suspects(feeds, counts)
            if not suspects or (counts is None and step >= BLIND_STEPS):
                break
            changed = self._changed(feeds, suspects, base)
            found = self._oracle.hazards(changed)
            # Earlier nodes come first, since mending one can show the hazards after it.
            if counts is None or (found is not None and [*found.values()] < [*counts.values()]):
                feeds, counts = changed, found
        return None if counts is None else Case(feeds, is_extreme=base is not None)

    def _suspects(self, feeds: Feeds, counts: Counts | None) -> list[str]:
        """The inputs behind one of the hazards that came about."""
        if counts is None:
            return list(feeds)
        groups = (self._inputs_behind(hazard) for hazard, count in counts.items() if count)
        fed = [names for group in groups if (names := [n for n in group if n in feeds])]
        return fed[self._rng.integers(len(fed))] if fed else []

    def _find_inputs_behind(self, hazard: Hazard) -> list[str]:
        return inputs_behind(hazard.node.outputs, self._oracle.flat.graph)

    def _changed(self, feeds: Feeds, suspects: list[str], base: Feeds | None) -> Feeds:
        """Some elements of one suspect, or of each, replaced."""
        if self._rng.random() < 0.6:
            suspects = [suspects[self._rng.integers(len(suspects))]]
        share = self._rng.choice((1, 1, 0.5, 0.5 if base else 0.1))
        # Operands of one shape often meet element by element, so they change in the same places.
        places = functools.cache(lambda shape: self._rng.random(shape) < share)
        changed = dict(feeds)
        for name in suspects:
            new = self._replacement(name, feeds[name], base)
            changed[name] = np.where(places(new.shape), new, feeds[name])
        return changed

    def _replacement(self, name: str, old: Array, base: Feeds | None) -> Array:
        if base is None:
            return self._generator.tame(name, old.shape)
        # The same magnitudes with the signs that worked keep a case extreme.
        if (
            old.dtype.kind in "if"
            and name not in self._generator.ranges
            and self._rng.random() < 0.4
        ):
            mirrored = np.where((old < 0) == (base[name] < 0), old, -old)
            return np.where(old == 0, base[name], mirrored)
        return base[name]
