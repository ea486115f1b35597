"""One verification: choose the baseline and the inputs, run both sides, compare."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnx_norm.analysis.scopes import all_graphs, defined_values
from onnx_norm.files.read import ModelSource, working_copy
from onnx_norm.files.serialize import tensors
from onnx_norm.files.write import write
from onnx_norm.passes.check import checker_error
from onnx_norm.report import Report
from onnx_norm.results import Lowered, Normalized
from onnx_norm.types.elements import FLOAT, INTEGERS, element_type
from onnx_norm.verification import programs
from onnx_norm.verification.cases import Case, Inputs, given_cases, variations
from onnx_norm.verification.comparison import Verification, compare
from onnx_norm.verification.generate import generated_cases
from onnx_norm.verification.programs import Program, ProgramError

# A program can be right once and wrong afterwards, so it is never called only once.
MIN_RUNS, GENERATED_RUNS = 2, 3
# By the width of the narrowest float that takes part.
TOLERANCES = {16: 2e-2, 32: 1e-4, 64: 1e-9}


def run(
    source: ModelSource, result: Normalized[Any] | Lowered, inputs: Inputs, seed: int
) -> Verification:
    original, outcome = working_copy(source), Verification()
    given = given_cases(inputs, original.graph)
    with tempfile.TemporaryDirectory(prefix="onnx_norm-") as folder:
        baselines = _baselines(original, result, Path(folder, "original.onnx"), outcome)
        if not baselines and not any(case.answers for case in given):
            outcome.obstacle = (
                "there is no baseline. Give --inputs with 'out:NAME' arrays as answers."
            )
            return outcome
        try:
            program = _load(result, Path(folder, "result.onnx"))
            outcome.engine = program.name
            cases = _cases(given, original.graph, result.report, seed)
            _compare_runs(program, baselines, cases, len(given), original, outcome)
        except ProgramError as error:
            outcome.obstacle = f"the result does not run: {error}"
    return outcome


def _compare_runs(
    program: Program,
    baselines: list[Program],
    cases: Iterator[Case],
    given: int,
    original: ir.Model,
    outcome: Verification,
) -> None:
    names, tolerance = [str(value.name) for value in original.graph.outputs], _tolerance(original)
    wanted, failure = max(given, MIN_RUNS) if given else GENERATED_RUNS, ""
    for case in cases:
        if outcome.runs >= wanted:
            return
        expected = {"the given answers": dict(case.answers)} if case.answers else {}
        for baseline in baselines:
            try:
                expected[baseline.name] = dict(zip(names, baseline(case.feeds), strict=True))
                break
            except ProgramError as error:
                failure = str(error)
        if not expected and case.is_given:
            outcome.obstacle = f"the original does not run on the given inputs: {failure}"
            return
        if not expected and baselines:
            continue
        actual = dict(zip(names, program(case.feeds), strict=True))
        outcome.runs += 1
        for name, outputs in expected.items():
            for output, array in outputs.items():
                outcome.add(compare(output, name, actual[output], array, tolerance))
    if outcome.runs < MIN_RUNS:
        outcome.obstacle = (
            f"the original does not run on generated inputs ({failure}). Give --inputs."
        )


def _cases(given: list[Case], graph: ir.Graph, report: Report, seed: int) -> Iterator[Case]:
    """The given cases, then stand-ins for as long as more runs are needed."""
    if not given:
        return generated_cases(graph, report.dims, seed)
    if len(given) >= MIN_RUNS:
        return iter(given)
    return itertools.chain(given, variations(given[0]), given)


def _baselines(
    original: ir.Model, result: Normalized[Any] | Lowered, path: Path, outcome: Verification
) -> list[Program]:
    """The ways to run the original, best first."""
    write(original, path)
    found = []
    try:
        found.append(programs.in_onnx_runtime(path))
    except ProgramError as error:
        outcome.notes.append(f"ONNX Runtime does not load the original: {error}")
    # ONNX Runtime takes integer powers through double, and our lowering is exact.
    wants_numpy = isinstance(result, Lowered) and _has_integer_power(original)
    # The evaluator would compute something even for an invalid graph.
    if (wants_numpy or not found) and checker_error(original) is None:
        try:
            found.insert(0, programs.in_reference_evaluator(path))
        except ProgramError as error:
            outcome.notes.append(f"ONNX's reference evaluator does not load the original: {error}")
    return found


def _load(result: Normalized[Any] | Lowered, path: Path) -> Program:
    if isinstance(result, Lowered):
        return programs.in_jit(result.module)
    result.save(path)
    return programs.in_onnx_runtime(path)


def _has_integer_power(model: ir.Model) -> bool:
    powers = [node for graph in all_graphs(model) for node in graph if node.op_type == "Pow"]
    return any(all(element_type(value) in INTEGERS for value in node.inputs) for node in powers)


def _tolerance(model: ir.Model) -> float:
    graphs = list(all_graphs(model))
    types = {element_type(value) for graph in graphs for value in defined_values(graph)}
    types |= {tensor.dtype for tensor in tensors(model)}
    casts = (
        node for graph in graphs for node in graph if node.op_type == "Cast" and not node.domain
    )
    types |= {ir.DataType(to.value) for n in casts if (to := n.attributes.get("to")) and to.value}
    widths = [dtype.bitwidth for dtype in types if dtype and dtype.is_floating_point()]
    return TOLERANCES[max(min(widths, default=FLOAT.bitwidth), min(TOLERANCES))]
