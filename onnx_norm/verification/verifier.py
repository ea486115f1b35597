"""One verification: choose the baseline and the inputs, run both sides, compare."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOAT16, INT64, UINT64, Array
from lowering.common.errors import OTHER_RANK
from lowering.common.graphs import all_graphs
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.options import VerifyOptions
from onnx_norm.passes.dims import unranked_tensors
from onnx_norm.runtimes.clock import Clock, TimeLimitError
from onnx_norm.runtimes.programs import LoadedProgram, ProgramError
from onnx_norm.verification import locate, randomness
from onnx_norm.verification.comparison import Difference, Fault, Verification, compare
from onnx_norm.verification.inputs.cases import Case, variations
from onnx_norm.verification.inputs.decoders import Decoder
from onnx_norm.verification.inputs.generate import Generator
from onnx_norm.verification.inputs.requests import packings
from onnx_norm.verification.inputs.sizes import fixed_sizes
from onnx_norm.verification.inputs.strings import Strings
from onnx_norm.verification.judge import Judge
from onnx_norm.verification.oracle import Answer, Oracle, expanded, flattened, typed
from onnx_norm.verification.runtimes import Runtimes, rounds_when_packed, weight_bytes
from onnx_norm.verification.search import Search
from onnx_norm.verification.subject import Subject

# A program can be right once and wrong afterwards, so it is never called only once.
MIN_RUNS, ORDINARY_RUNS = 2, 3


def verify_whole(
    original: ir.Model, subject: Subject, given: list[Case], options: VerifyOptions
) -> Verification:
    outcome = Verification()
    _take_stated_shapes(original.graph, subject.model.graph)
    subject = _computed_in_float(original, subject, given, outcome.notes)
    if rounds_when_packed(original):
        outcome.notes.append("ONNX Runtime ran without prepacking, so QMoE multiplied in float.")
    flat = flattened(original)
    fixed, fixed_subject = flat, subject
    if random_outputs := randomness.random_outputs(flat):
        given = [_without_answers(case, random_outputs) for case in given]
        fixed, result = randomness.without_randomness(flat, flattened(subject.model))
        original, fixed_subject = fixed, subject.with_model(result)
    with contextlib.ExitStack() as stack:
        runtimes = Runtimes(stack, options.engine, Clock(options.timeout, weight_bytes(original)))
        oracle = Oracle(original, expanded(fixed), runtimes)
        verifier = _Verifier(oracle, fixed, fixed_subject, runtimes, options, outcome)
        try:
            verifier.run(given)
            if random_outputs and outcome.passed and verifier.first_run:
                randomness.compare_distributions(
                    flat, subject, runtimes, *verifier.first_run, outcome
                )
            elif random_outputs:
                outcome.notes.append("Both sides ran with fixed numbers in place of random ones.")
        except ProgramError as error:
            outcome.obstacle = f"a side does not run with its own random numbers: {error}"
        except TimeLimitError as error:
            advice = "" if given else ", or give --inputs on which it ends sooner"
            outcome.obstacle = f"{error}. Raise --timeout{advice}."
    return outcome


def _take_stated_shapes(original: ir.Graph, result: ir.Graph) -> None:
    shapes = {value.name: value.shape for value in result.inputs}
    for value in unranked_tensors(original.inputs):
        value.shape = shapes.get(value.name)


def _computed_in_float(
    original: ir.Model, subject: Subject, given: list[Case], notes: list[str]
) -> Subject:
    """At accuracy_level 4, MatMulNBits rounds its activations to 8 bits.

    A change in an activation's last bit then moves it by a whole step. So neither side keeps it.
    """

    def rounding(model: ir.Model) -> list[ir.Node]:
        nodes = (n for graph in all_graphs(model) for n in graph if n.op_type == "MatMulNBits")
        return [node for node in nodes if node.attributes.get_int("accuracy_level", 0) > 1]

    theirs, ours = rounding(original), rounding(subject.model)
    # Given answers were computed at the model's own level.
    if not theirs or (ours and any(case.answers for case in given)):
        return subject
    for node in (*theirs, *ours):
        del node.attributes["accuracy_level"]
    if not ours:
        notes.append("The original ran with accuracy_level 0, as its decomposition does.")
        return subject
    notes.append("Both sides ran with accuracy_level 0, since 8-bit activations magnify rounding.")
    if subject.lowered:
        notes.append("So the code that ran was compiled again, with products in float.")
    return subject.with_model(subject.model)


def _without_answers(case: Case, outputs: set[str]) -> Case:
    answers = {name: y for name, y in case.answers.items() if name not in outputs}
    return dataclasses.replace(case, answers=answers)


def _named_sizes(graph: ir.Graph, feeds: Mapping[str, Array]) -> str:
    """The size that each named dimension has in `feeds`, as a list for a message."""
    sizes: dict[str, int] = {}
    for value in (x for x in graph.inputs if x.name in feeds):
        pairs = zip(value.shape or (), feeds[str(value.name)].shape, strict=False)
        for axis, (dim, size) in enumerate(pairs):
            name = dim.value if isinstance(dim, ir.SymbolicDim) else None
            if name and sizes.setdefault(name, size) != size:
                sizes[f"{value.name}:{axis}"] = size
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


class _Verifier:
    def __init__(
        self,
        oracle: Oracle,
        flat: ir.Model,
        subject: Subject,
        runtimes: Runtimes,
        options: VerifyOptions,
        outcome: Verification,
    ) -> None:
        self._oracle, self._subject, self._runtimes = oracle, subject, runtimes
        self._flat, self._options, self._outcome = flat, options, outcome
        self._packings = packings(flat.graph)
        # A packed batch has no axis for the batch, and its states do not grow.
        self._decoder = None if self._packings else Decoder.of(oracle.original.graph)
        self._judge = Judge(oracle, subject, options, outcome)
        # Its inputs, and how far rounding errors may move each output on them.
        self.first_run: tuple[Mapping[str, Array], dict[str, float]] | None = None

    def run(self, given: list[Case]) -> None:
        oracle, outcome = self._oracle, self._outcome
        if not self._options.answers_from:
            oracle.load(outcome.notes, is_lowered=self._subject.lowered is not None)
        if not oracle.baselines and not any(case.answers for case in given):
            outcome.obstacle = (
                "there is no baseline. Give --inputs with 'out:NAME' arrays as answers."
            )
            return
        try:
            for case in self._given_cases(given) if given else self._generated_cases():
                self._call(case)
                if outcome.obstacle:
                    return
        except ProgramError as error:
            outcome.obstacle = f"the result does not run: {error}"
        if self._judge.failure:
            outcome.fault = self._fault(*self._judge.failure)
        elif not outcome.obstacle:
            outcome.obstacle = self._shortfall()

    @functools.cached_property
    def _program(self) -> LoadedProgram:
        """The result. Compiling it can take minutes, so that waits until the original has run."""
        program = self._runtimes.load(self._subject, self._outcome.notes)
        self._outcome.engine = program.name
        return self._subject.adapted(program, self._oracle.original.graph)

    def _shortfall(self) -> str:
        """Why agreeing was not enough, if it was not."""
        if self._outcome.runs < MIN_RUNS:
            oracle = self._oracle
            sizes = _named_sizes(oracle.original.graph, oracle.rejected)
            tried = f"The last had {sizes}. State sizes with --dim, or give" if sizes else "Give"
            return (
                f"the original does not run on generated inputs ({oracle.error}). {tried} --inputs."
            )
        if blind_spot := self._judge.blind_spot():
            return f"{blind_spot} Give --inputs on which it has ordinary values."
        return ""

    def _search(self) -> Search:
        rng = np.random.default_rng(self._options.seed)
        # Repair may drop annotations, which are all that says a size after another domain's node.
        sizes = fixed_sizes(self._oracle.original) | fixed_sizes(self._flat)
        strings = Strings(self._oracle.original.graph)
        generator = Generator(
            self._oracle.flat, self._subject, rng, self._decoder, sizes, strings, self._packings
        )
        return Search(self._oracle, generator)

    def _generated_cases(self) -> Iterator[Case]:
        search, ran = self._search(), list[Case]()
        for case in search.ordinary_cases():
            runs = self._outcome.runs
            yield case
            if self._outcome.runs > runs:
                ran.append(case)
            if len(ran) == ORDINARY_RUNS:
                break
        if self._decoder and ran:
            steps = dict.fromkeys(self._decoder.describe(case.feeds) for case in ran)
            self._outcome.notes.append(f"The decoder ran {'; '.join(steps)}.")
        yield from self._cases_at_ends()
        if self._subject.narrowest_float == FLOAT16:
            self._outcome.notes.append(
                "No extreme inputs were tried, since float16 does not hold their results. "
                "Give --inputs that are like your own."
            )
            return
        yield from itertools.takewhile(lambda _: not self._judge.failure, search.extreme_cases(ran))

    def _cases_at_ends(self) -> Iterator[Case]:
        """From a search of their own, since a generator remembers its last sizes."""
        if not self._subject.size_ranges:
            return
        ran, notes = [], self._outcome.notes
        try:
            for case in self._search().cases_at_ends():
                runs = self._outcome.runs
                yield case
                if self._outcome.runs > runs:
                    ran.append(
                        _named_sizes(self._subject.model.graph, case.feeds) or "unnamed sizes"
                    )
        except InputError as error:
            notes.append(f"The greatest sizes were not tried: {error}.")
        if ran:
            notes.append(f"At the ends of the ranges, it ran with {'; and with '.join(ran)}.")

    def _given_cases(self, given: list[Case]) -> Iterator[Case]:
        """Then stand-ins, for as long as more runs are needed."""
        yield from given
        stand_ins = self._stand_ins(given)
        while self._outcome.runs < MIN_RUNS and (case := next(stand_ins, None)):
            yield case

    def _stand_ins(self, given: list[Case]) -> Iterator[Case]:
        oracle = self._oracle
        if not oracle.baselines:  # Other inputs in between show a program that keeps state.
            yield from itertools.islice(variations(given[0]), 1)
            yield from given
            return
        for case in itertools.chain.from_iterable(map(variations, given)):
            if not case.outside(self._subject.input_ranges):
                yield case
        with contextlib.suppress(InputError):
            yield from self._search().ordinary_cases()
        self._outcome.notes.append("No other inputs ran, so the given ones ran twice.")
        yield from given

    def _call(self, case: Case) -> None:
        oracle = self._oracle
        source = self._options.answers_from or "the given answers"
        expected = [Answer(source, case.answers)] if case.answers else []
        if (found := oracle.answer(case.feeds)) is not None:
            expected.append(found)
        if not expected:
            if case.is_given:
                reason = oracle.error or "it has no answers"
                self._outcome.obstacle = f"the original does not run on the given inputs: {reason}"
            elif not oracle.baselines:
                with contextlib.suppress(ProgramError):
                    self._program(case.feeds)
            return
        program = self._program
        try:
            actual = oracle.named(program(case.feeds))
        except ProgramError as error:
            is_unfit = (
                OTHER_RANK in str(error)
                or oracle.contradicts_declaration(expected[-1])
                or oracle.undefined(case.feeds)
            )
            if case.is_given or not is_unfit:
                raise
            return
        self._outcome.runs += 1
        self._judge.judge(case, actual, expected)
        if self.first_run is None and found is not None:
            self.first_run = case.feeds, self._judge.slack(case, actual, found)

    def _fault(self, case: Case, difference: Difference) -> Fault | None:
        """Run again with every value on the way to the output that differs as an output."""
        original, result = self._oracle.original, self._subject.model
        has_baseline = bool(self._oracle.baselines)
        # An invalid original has no values to show, but lowering can still be told from repair.
        reference = original if has_baseline else result
        described = typed(original) if has_baseline else result
        # Repair adds values of its own, which the result may have under the same names.
        known = locate.by_name(reference)
        on_the_way = locate.shared_on_the_way(difference.output, described, result)
        values = [value for value in on_the_way if value.name in known]
        attempts = ((), (INT64, UINT64)) if has_baseline or self._subject.lowered else ()
        for left_out in attempts:  # TOSA may have only the low half of those.
            shown = [value for value in values if value.dtype not in left_out]
            with contextlib.suppress(ProgramError, RefusedError):
                for value, ours, right in self._inner_values(reference, shown, case):
                    allowed = self._judge.tolerance(value, case)
                    if problem := compare("", "", ours, right, allowed).problem:
                        return locate.fault(reference, str(value.name), problem, is_first=True)
                break
        return locate.fault(original, difference.output, difference.problem, is_first=False)

    def _inner_values(
        self, reference: ir.Model, values: list[ir.Value], case: Case
    ) -> Iterable[tuple[ir.Value, Any, Any]]:
        """Each value, with its elements in the result and in the reference."""
        if self._options.answers_from:
            return ()
        exposed = locate.exposing(reference, values)
        oracle = Oracle(exposed, self._oracle.flat, self._runtimes)
        oracle.load([], is_lowered=self._subject.lowered is not None)
        if (right := oracle.answer(case.feeds)) is None:
            return ()
        subject = self._subject.with_model(locate.exposing(self._subject.model, values))
        program = subject.adapted(self._runtimes.load(subject, []), exposed.graph)
        return zip(values, program(case.feeds), right.outputs.values(), strict=True)
