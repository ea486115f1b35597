"""One verification: choose the baseline and the inputs, run both sides, compare."""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import onnx_ir as ir

from onnx_norm import pipeline
from onnx_norm.analysis.scopes import all_graphs
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files.read import ModelSource, working_copy
from onnx_norm.files.serialize import Skeleton, tensors
from onnx_norm.files.write import write
from onnx_norm.options import Options
from onnx_norm.passes.check import checker_error
from onnx_norm.passes.tidy import tidy
from onnx_norm.report import Code, Report
from onnx_norm.results import Lowered, Normalized
from onnx_norm.types.elements import INTEGERS, element_type
from onnx_norm.verification import programs
from onnx_norm.verification.cases import Case, Inputs, given_cases, variations
from onnx_norm.verification.comparison import Verification, compare
from onnx_norm.verification.generate import generated_cases
from onnx_norm.verification.programs import Program, ProgramError
from onnx_norm.verification.tolerance import tolerance

Result: TypeAlias = Normalized[Any] | Lowered

# A program can be right once and wrong afterwards, so it is never called only once.
MIN_RUNS, GENERATED_RUNS = 2, 3
# The original's weights, the result's, and those of whatever is being loaded.
COPIES_IN_MEMORY = 3
# From here on, IREE's faster code makes up for its slower compiler.
BIG_MODEL_BYTES = 50_000_000


def run(
    source: ModelSource, result: Result, inputs: Inputs, seed: int, engine: str | None
) -> Verification:
    with tempfile.TemporaryDirectory(prefix="onnx_norm-") as folder:
        return _Verifier(source, result, Path(folder)).verify(inputs, seed, engine)


class _Verifier:
    def __init__(self, source: ModelSource, result: Result, folder: Path) -> None:
        self._original = self._typed = working_copy(source)
        tidy(self._original, Report())
        with contextlib.suppress(RefusedError):
            self._typed = pipeline.run(self._original.clone, Options.of()).model
        is_rescaled = any(change.code == Code.RESCALE for change in result.report.changes)
        self._tolerances = {
            str(v.name): tolerance(v, self._typed, is_rescaled=is_rescaled)
            for v in self._typed.graph.outputs
        }
        self._result = result
        self._folder = folder
        self._outcome = Verification()
        self._baseline_error = ""

    def verify(self, inputs: Inputs, seed: int, engine: str | None) -> Verification:
        outcome, given = self._outcome, given_cases(inputs, self._original.graph)
        frozen = self._original.graph.initializers if isinstance(self._result, Lowered) else {}
        if overridden := [name for case in given for name in case.feeds if name in frozen]:
            raise InputError(
                f"input '{overridden[0]}' is frozen at its default in MLIR; leave it out"
            )
        size = sum(t.nbytes for t in tensors(self._original) if t.dtype != ir.DataType.STRING)
        if size * COPIES_IN_MEMORY > _memory():
            outcome.obstacle = (
                f"{size / 1e9:,.1f} GB of weights are too many to run on this machine."
            )
            return outcome
        baselines = self._baselines()
        if not baselines and not any(case.answers for case in given):
            outcome.obstacle = (
                "there is no baseline. Give --inputs with 'out:NAME' arrays as answers."
            )
            return outcome
        wanted = max(len(given), MIN_RUNS) if given else GENERATED_RUNS
        try:
            program = self._load_result(engine, size)
            outcome.engine = program.name
            for case in self._cases(given, seed):
                self._compare(program, baselines, case)
                if outcome.runs >= wanted or outcome.obstacle:
                    return outcome
        except ProgramError as error:
            outcome.obstacle = f"the result does not run: {error}"
        if outcome.runs < MIN_RUNS and not outcome.obstacle:
            reason = f"the original does not run on generated inputs ({self._baseline_error})"
            outcome.obstacle = f"{reason}. Give --inputs."
        return outcome

    def _cases(self, given: list[Case], seed: int) -> Iterator[Case]:
        """The given cases, then stand-ins for as long as more runs are needed."""
        yield from given
        for case in given:
            yield from variations(case)
        with contextlib.suppress(InputError) if given else contextlib.nullcontext():
            yield from generated_cases(self._original.graph, self._result.report, seed)
        self._outcome.notes += ["No other inputs ran, so the given ones were used twice."] * len(
            given
        )
        yield from given

    def _compare(self, program: Program, baselines: list[Program], case: Case) -> None:
        expected = {"the given answers": case.answers} if case.answers else {}
        for baseline in baselines:
            try:
                expected[baseline.name] = self._named(baseline(case.feeds))
                break
            except ProgramError as error:
                self._baseline_error = str(error)
        if not expected and case.is_given:
            reason = self._baseline_error or "it has no answers"
            self._outcome.obstacle = f"the original does not run on the given inputs: {reason}"
        if not expected and (baselines or case.is_given):
            return
        actual = self._named(program(case.feeds))
        self._outcome.runs += 1
        for name, outputs in expected.items():
            for output, right in outputs.items():
                difference = compare(output, name, actual[output], right, self._tolerances[output])
                self._outcome.add(difference)

    def _named(self, outputs: list[Any]) -> dict[str, Any]:
        names = [str(value.name) for value in self._original.graph.outputs]
        if len(outputs) != len(names):
            raise ProgramError(f"it has {len(outputs)} outputs, not {len(names)}")
        return dict(zip(names, outputs, strict=True))

    def _baselines(self) -> list[Program]:
        """The ways to run the original, best first."""
        path, found, notes = self._folder / "original.onnx", [], self._outcome.notes
        write(skeleton := Skeleton(self._original), path)
        try:
            found.append(programs.in_onnx_runtime(path))
        except ProgramError as error:
            notes.append(f"ONNX Runtime does not load the original: {error}")
        # ONNX Runtime takes integer powers through double, and our lowering is exact.
        wants_numpy = isinstance(self._result, Lowered) and _has_integer_power(self._typed)
        # The evaluator would compute something even for an invalid graph.
        if (wants_numpy or not found) and checker_error(skeleton) is None:
            try:
                found.insert(0, programs.in_reference_evaluator(path))
            except ProgramError as error:
                notes.append(f"ONNX's reference evaluator does not load the original: {error}")
        return found

    def _load_result(self, engine: str | None, size: int) -> Program:
        if isinstance(self._result, Lowered):
            from lowering.engines import iree

            module, weights = self._result.module, self._result.weight_arguments
            if engine is None and size >= BIG_MODEL_BYTES and iree.is_installed():
                try:
                    return programs.in_engine(module, "iree", weights)
                except ProgramError as error:
                    self._outcome.notes.append(f"{error}; using the JIT.")
            return programs.in_engine(module, engine or "jit", weights)
        write(self._result.skeleton(), self._folder / "result.onnx")
        return programs.in_onnx_runtime(self._folder / "result.onnx")


def _memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return math.inf


def _has_integer_power(model: ir.Model) -> bool:
    powers = (node for graph in all_graphs(model) for node in graph if node.op_type == "Pow")
    return any(element_type(node.outputs[0]) in INTEGERS for node in powers)
