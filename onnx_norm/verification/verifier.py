"""One verification: choose the baseline and the inputs, run both sides, compare."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_norm import pipeline
from onnx_norm.analysis.scopes import all_graphs
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.options import Options
from onnx_norm.report import Code, Grade
from onnx_norm.types.elements import INT64, INTEGERS, UINT64, element_type
from onnx_norm.verification import locate, programs
from onnx_norm.verification.cases import Case, variations
from onnx_norm.verification.comparison import Difference, Fault, Verification, compare
from onnx_norm.verification.generate import Generator
from onnx_norm.verification.programs import Program, ProgramError
from onnx_norm.verification.runtimes import Runtimes
from onnx_norm.verification.subject import Subject
from onnx_norm.verification.tolerance import Tolerance, tolerance

# A program can be right once and wrong afterwards, so it is never called only once.
MIN_RUNS, GENERATED_RUNS = 2, 3


@dataclass(frozen=True)
class Settings:
    """The keywords of `verify`."""

    seed: int = 0
    engine: str | None = None
    rtol: float | None = None
    atol: float | None = None
    # With this name for them, the given answers are the only baseline.
    answers_from: str = ""


def verify_whole(
    original: ir.Model, subject: Subject, given: list[Case], settings: Settings
) -> Verification:
    with contextlib.ExitStack() as stack:
        return _Verifier(original, subject, settings, stack).verify(given)


def typed(model: ir.Model) -> ir.Model:
    """With every value's true type, if the model can be repaired."""
    try:
        return pipeline.run(model.clone, Options.of(), passes=()).model
    except RefusedError:
        return model


class _Verifier:
    def __init__(
        self, original: ir.Model, subject: Subject, settings: Settings, stack: contextlib.ExitStack
    ) -> None:
        self._original, self._typed = original, typed(original)
        self._subject, self._settings = subject, settings
        self._runtimes = Runtimes(stack, settings.engine)
        self._outcome = Verification()
        self._baseline_error = ""
        self._failure: tuple[Case, Difference] | None = None
        self._tolerances = {str(v.name): self._tolerance(v) for v in self._typed.graph.outputs}

    def verify(self, given: list[Case]) -> Verification:
        outcome = self._outcome
        baselines = self._baselines(self._original, outcome.notes)
        if not baselines and not any(case.answers for case in given):
            outcome.obstacle = (
                "there is no baseline. Give --inputs with 'out:NAME' arrays as answers."
            )
            return outcome
        try:
            program = self._runtimes.load(self._subject, outcome.notes)
            outcome.engine = program.name
            for case in self._cases(given, has_baseline=bool(baselines)):
                self._compare(program, baselines, case)
                if outcome.obstacle:
                    break
        except ProgramError as error:
            outcome.obstacle = f"the result does not run: {error}"
        if outcome.runs < MIN_RUNS and not outcome.obstacle:
            reason = f"the original does not run on generated inputs ({self._baseline_error})"
            outcome.obstacle = f"{reason}. Give --inputs."
        if self._failure:
            outcome.fault = self._fault(*self._failure, has_baseline=bool(baselines))
        return outcome

    def _cases(self, given: list[Case], *, has_baseline: bool) -> Iterator[Case]:
        """The given cases, stand-ins for as long as more runs are needed, then edge values."""
        report, outcome = self._subject.report, self._outcome
        rng = np.random.default_rng(self._settings.seed)
        generator = Generator(self._typed.graph, report.dims, self._ranges(), rng)
        yield from given
        ran, wanted = None, MIN_RUNS if given else GENERATED_RUNS
        for case in self._stand_ins(given, generator, has_baseline=has_baseline):
            if (runs := outcome.runs) >= wanted:
                break
            yield case
            ran = case if outcome.runs > runs and not ran else ran
        if ran and not given:
            changed = self._subject.changed_nodes(self._typed.graph, consented=False)
            yield from generator.edge_cases(ran, changed)

    def _stand_ins(
        self, given: list[Case], generator: Generator, *, has_baseline: bool
    ) -> Iterator[Case]:
        if not has_baseline:  # Other inputs in between show a program that keeps state.
            yield from itertools.islice(variations(given[0]), 1)
            yield from given
            return
        for case in given:
            yield from (each for each in variations(case) if not each.outside(generator.ranges))
        with contextlib.suppress(InputError) if given else contextlib.nullcontext():
            yield from generator.cases()
        self._outcome.notes += ["No other inputs ran, so the given ones ran twice."] * bool(given)
        yield from given

    def _ranges(self) -> dict[str, tuple[float, float]]:
        """What the user stated, and what a TOSA module takes for granted."""
        if self._subject.lowered is None:
            return self._subject.report.ranges
        return self._subject.report.ranges | programs.input_bounds(self._subject.lowered.module)

    def _compare(self, program: Program, baselines: list[Program], case: Case) -> None:
        source = self._settings.answers_from or "the given answers"
        expected = {source: case.answers} if case.answers else {}
        if (found := self._first_answer(baselines, case)) is not None:
            expected[found[0]] = self._named(found[1])
        if not expected and case.is_given:
            reason = self._baseline_error or "it has no answers"
            self._outcome.obstacle = f"the original does not run on the given inputs: {reason}"
        if not expected:
            with contextlib.suppress(ProgramError):
                if not baselines and not case.is_given:
                    program(case.feeds)
            return
        actual = self._named(program(case.feeds))
        self._outcome.runs += 1
        for name, outputs in expected.items():
            for output, right in outputs.items():
                difference = compare(output, name, actual[output], right, self._tolerances[output])
                self._outcome.add(difference)
                if difference.problem and not self._failure:
                    self._failure = case, difference

    def _first_answer(self, baselines: list[Program], case: Case) -> tuple[str, list[Any]] | None:
        for baseline in baselines:
            try:
                return baseline.name, baseline(case.feeds)
            except ProgramError as error:
                self._baseline_error = str(error)
        return None

    def _fault(self, case: Case, difference: Difference, *, has_baseline: bool) -> Fault | None:
        """Run again with every value on the way to the output that differs as an output."""
        # An invalid original has no values to show, but lowering can still be told from repair.
        reference = self._original if has_baseline else self._subject.model
        described = self._typed if has_baseline else reference
        values = locate.shared_on_the_way(difference.output, described, self._subject.model)
        attempts = ((), (INT64, UINT64)) if has_baseline or self._subject.lowered else ()
        for left_out in attempts:  # TOSA may have only the low half of those.
            shown = [value for value in values if value.dtype not in left_out]
            with contextlib.suppress(ProgramError, RefusedError):
                for value, ours, right in self._inner_values(reference, shown, case):
                    if problem := compare("", "", ours, right, self._tolerance(value)).problem:
                        return locate.fault(reference, str(value.name), problem, is_first=True)
                break
        return locate.fault(self._original, difference.output, difference.problem, is_first=False)

    def _inner_values(
        self, reference: ir.Model, values: list[ir.Value], case: Case
    ) -> Iterable[tuple[ir.Value, Any, Any]]:
        """Each value, with its elements in the result and in the reference."""
        baselines = self._baselines(locate.exposing(reference, values), [])
        if (found := self._first_answer(baselines, case)) is None:
            return ()
        exposed = self._subject.with_model(locate.exposing(self._subject.model, values))
        return zip(values, self._runtimes.load(exposed, [])(case.feeds), found[1], strict=True)

    def _named(self, outputs: Sequence[Any]) -> dict[str, Any]:
        names = [str(value.name) for value in self._original.graph.outputs]
        if len(outputs) != len(names):
            raise ProgramError(f"it has {len(outputs)} outputs, not {len(names)}")
        return dict(zip(names, outputs, strict=True))

    def _tolerance(self, value: ir.Value) -> Tolerance:
        changes, settings = self._subject.report.changes, self._settings
        found = tolerance(
            value,
            self._typed,
            is_rescaled=any(change.code == Code.RESCALE for change in changes),
            lost_precision=any(
                c.grade == Grade.LOSSY and c.code == Code.TARGET_TYPE for c in changes
            ),
        )
        relative = found.relative if settings.rtol is None else settings.rtol
        return dataclasses.replace(found, relative=relative, absolute=settings.atol)

    def _baselines(self, original: ir.Model, notes: list[str]) -> list[Program]:
        # ONNX Runtime takes integer powers through double, and our lowering is exact.
        wants_numpy = bool(self._subject.lowered) and _has_integer_power(self._typed)
        if self._settings.answers_from:
            return []
        return self._runtimes.baselines(original, notes, wants_numpy=wants_numpy)


def _has_integer_power(model: ir.Model) -> bool:
    powers = (node for graph in all_graphs(model) for node in graph if node.op_type == "Pow")
    return any(element_type(node.outputs[0]) in INTEGERS for node in powers)
