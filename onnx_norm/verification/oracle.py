"""The original, and what it can tell about some inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from lowering.common.dtypes import INTEGERS, Array, element_type
from onnx_norm import pipeline
from onnx_norm.analysis.dataflow import behind
from onnx_norm.errors import RefusedError
from onnx_norm.options import TypeOptions
from onnx_norm.runtimes.clock import SpareTime
from onnx_norm.runtimes.programs import LoadedProgram, ProgramError
from onnx_norm.verification import domains, rounding
from onnx_norm.verification.comparison import distances
from onnx_norm.verification.indices import taking_strings
from onnx_norm.verification.runtimes import BIG_MODEL_BYTES, Runtimes, weight_bytes

MIN_NOISY_RUNS, MAX_NOISY_RUNS = 6, 32
# The shortest row whose elements share what they show of the noise.
MIN_POOLED = 64
# An element that is this many times smaller than its row, and moves as much less, shares nothing.
MAX_POOLED_RATIO = 256


class Answer(NamedTuple):
    baseline: str
    outputs: Mapping[str, Any]


def typed(model: ir.Model) -> ir.Model:
    """With every value's true type, if the model can be repaired."""
    try:
        return pipeline.run(model.clone, TypeOptions.of(), rewrites=()).model
    except RefusedError:
        return model


def flattened(model: ir.Model) -> ir.Model:
    """Typed, and without local functions."""
    return typed(InlinePass()(model.clone()).model if model.functions else model)


def expanded(flat: ir.Model) -> ir.Model:
    """In standard operators if it can be, so that we see its tables, steps and roundings."""
    if all(map(domains.is_understood, flat.graph.all_nodes())):
        return flat
    options = TypeOptions.of(allow=["interface"])
    target = replace(options.target, domains=domains.PACKED_PRODUCTS)
    try:
        outcome = pipeline.run(flat.clone, replace(options, target=target), rewrites=())
    except RefusedError:
        return flat
    return taking_strings(outcome.model, outcome.report.vocabularies)


class Oracle:
    """`flat` is the original, flattened and expanded. Its copies are loaded on first use."""

    def __init__(self, original: ir.Model, flat: ir.Model, runtimes: Runtimes) -> None:
        self.original, self.flat, self._runtimes = original, flat, runtimes
        self.baselines: list[LoadedProgram] = []
        # Why the last inputs that got no answer did not, and which those were.
        self.error, self.rejected = "", dict[str, Array]()
        self._has_answered = False
        self._noisy: list[LoadedProgram] | None = None
        self._noise_budget = SpareTime()

    def load(self, notes: list[str], *, is_lowered: bool) -> None:
        # ONNX Runtime takes integer powers through double, and our lowering is exact.
        wants_numpy = is_lowered and any(
            node.op_type == "Pow" and element_type(node.outputs[0]) in INTEGERS
            for node in self.flat.graph.all_nodes()
        )
        self.baselines = self._runtimes.baselines(self.original, notes, wants_numpy=wants_numpy)

    def answer(self, feeds: Mapping[str, Array]) -> Answer | None:
        found = self._first_answer(self.baselines, feeds, self._reject)
        self._has_answered |= found is not None
        return found

    def second_opinion(self, feeds: Mapping[str, Array]) -> Answer | None:
        return self._first_answer(self._evaluator, feeds)

    def hazards(self, feeds: Mapping[str, Array]) -> dict[domains.Hazard, float] | None:
        """Each hazard's count of elements, in the graph's order. None if the original fails."""
        if not self._has_answered and not self.answer(feeds):
            return None
        monitors, hazards = self._monitor
        if not monitors:
            return {} if self.answer(feeds) else None
        try:
            return dict(zip(hazards, map(float, monitors[0](feeds)), strict=True))
        except ProgramError as error:
            # The copy has nodes that the user never saw, so the original's own error is better.
            if self.answer(feeds):
                self._reject(feeds, f"it fails once it is written in standard operators: {error}")
            return None

    def undefined(self, feeds: Mapping[str, Array]) -> dict[str, str]:
        """The outputs that depend on an undefined result, each with the first such."""
        counts = self.hazards(feeds) or {}
        happened = [hazard for hazard, count in counts.items() if count and hazard.is_undefined]
        found: dict[str, str] = {}
        for output in self.flat.graph.outputs if happened else ():
            nodes = {value.producer() for value in behind([output])}
            if hazard := next((each for each in happened if each.node in nodes), None):
                found[str(output.name)] = str(hazard)
        return found

    def contradicts_declaration(self, answer: Answer) -> bool:
        """An output's size may depend on the inputs, and be declared for the intended ones."""
        for port in self.original.graph.outputs:
            sizes = getattr(answer.outputs.get(str(port.name)), "shape", ())
            pairs = zip(port.shape or (), sizes, strict=False)
            if any(isinstance(dim, int) and 0 <= dim != size for dim, size in pairs):
                self.error = f"'{port.name}' does not get its declared shape"
                return True
        return False

    def spread(
        self, feeds: Mapping[str, Array], *, double_is_float: bool
    ) -> dict[str, Array | float]:
        """How far apart rounding errors alone can put each element of each output."""
        if self._noisy is None:
            noisy = rounding.disturbed(self.flat, double_is_float=double_is_float)
            self._noisy = self._runtimes.baselines(noisy, [])
        found: dict[str, Array | float] = {}
        first = None
        for sample in self._noise_budget.rounds(MIN_NOISY_RUNS, MAX_NOISY_RUNS):
            number = {rounding.SAMPLE: np.array(sample, np.float32)}
            if answer := self._first_answer(self._noisy, {**feeds, **number}):
                # From the copy's own result, so that no fault in repairing it counts as noise.
                first = first or answer
                for name, y in answer.outputs.items():
                    found[name] = _wider(found.get(name, 0), distances(y, first.outputs[name]))
        return {name: _pooled(found[name], y) for name, y in first.outputs.items()} if first else {}

    def named(self, outputs: list[Any]) -> dict[str, Any]:
        names = [str(value.name) for value in self.original.graph.outputs]
        if len(outputs) != len(names):
            raise ProgramError(f"it has {len(outputs)} outputs, not {len(names)}")
        return dict(zip(names, outputs, strict=True))

    def _reject(self, feeds: Mapping[str, Array], reason: str) -> None:
        self.error, self.rejected = reason, dict(feeds)

    def _first_answer(
        self,
        programs: list[LoadedProgram],
        feeds: Mapping[str, Array],
        on_error: Callable[[Mapping[str, Array], str], None] = lambda *_: None,
    ) -> Answer | None:
        for program in programs:
            try:
                return Answer(program.name, self.named(program(feeds)))
            except ProgramError as error:
                on_error(feeds, str(error))
        return None

    @functools.cached_property
    def _monitor(self) -> tuple[list[LoadedProgram], list[domains.Hazard]]:
        model, hazards = domains.monitored(self.flat)
        return self._runtimes.baselines(model, []) if hazards else [], hazards

    @functools.cached_property
    def _evaluator(self) -> list[LoadedProgram]:
        if weight_bytes(self.original) >= BIG_MODEL_BYTES:  # It would take too long.
            return []
        try:
            return [self._runtimes.evaluated(self.original)]
        except ProgramError:
            return []


def _pooled(spread: Array | float, y: Any) -> Array | float:
    """Of many elements, some barely move in a few runs, by chance. They get their row's median."""
    if not isinstance(spread, np.ndarray) or not spread.ndim or spread.shape[-1] < MIN_POOLED:
        return spread
    sizes = np.asarray(distances(y, np.zeros_like(y)))
    usual, usual_size = (np.median(x, axis=-1, keepdims=True) for x in (spread, sizes))
    # Such as a score among masked ones.
    is_apart = (spread < usual / MAX_POOLED_RATIO) & (sizes < usual_size / MAX_POOLED_RATIO)
    return np.where(is_apart | ~np.isfinite(usual), spread, np.maximum(spread, usual))


def _wider(one: Array | float, other: Array | float) -> Array | float:
    """A single infinity, for another shape, stays single."""
    if any(np.array_equal(each, math.inf) for each in (one, other)):
        return math.inf
    return np.maximum(one, other)
