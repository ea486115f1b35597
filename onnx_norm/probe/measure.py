"""Measuring a consumer: what it loads, each operator's types, and then its other forms."""

from __future__ import annotations

import dataclasses
import itertools
import platform
import queue
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, INT32, LOW_PRECISION, STANDARD
from lowering.common.schemas import FIRST_OPSET, history
from onnx_norm.errors import InputError
from onnx_norm.probe import node_tests, variants
from onnx_norm.probe.blame import Feature, described
from onnx_norm.probe.cells import Cell, cells
from onnx_norm.probe.experiments import Experiments, has_generated_nodes
from onnx_norm.probe.held_types import held_types
from onnx_norm.probe.judge import Judge, Judgement, references
from onnx_norm.probe.rows import Finding, operator_rows
from onnx_norm.probe.samples import SAMPLES
from onnx_norm.runtimes.consumers import CONSUMERS
from onnx_norm.runtimes.programs import ProgramError
from onnx_norm.runtimes.supervisor import Worker
from onnx_norm.targets.rows import Row
from onnx_norm.targets.target import LAST_OPSET, Target
from onnx_norm.types.signature import signature_at

# Repair leaves no CastLike, and a Constant is a stored weight.
OPERATORS = sorted(history().keys() - {"CastLike", "Constant"})
_REFERENCE_SECONDS = 60


@dataclass(frozen=True)
class Survey:
    name: str
    op_types: Sequence[str]
    # None stands for every opset at which an operator's schema changes.
    opset: int | None
    trusted: Collection[DataType] = ()
    # How many generated nodes an operator of few forms gets, and how many may share a model.
    generated: int = 0
    batch: int = 1
    amendments: Target = field(default_factory=lambda: Target(""))


class Measured(NamedTuple):
    op_type: str
    # None if there was nothing to try.
    rows: list[Row] | None
    findings: list[Finding]
    # The generated nodes that fail for no reason that a row can state.
    unexplained: Sequence[Finding] = ()


def measure(
    workers: Sequence[Worker],
    survey: Survey,
    progress: Callable[[Iterable[Measured]], Iterable[Measured]],
) -> Target:
    target = _what_loads(workers[0], survey)
    idle = queue.SimpleQueue[tuple[Worker, Worker]]()
    pairs = [(worker, Worker(CONSUMERS["ort"], _REFERENCE_SECONDS)) for worker in workers]
    for pair in pairs:
        idle.put(pair)

    def one(op_type: str) -> Measured:
        worker, reference = pair = idle.get()
        try:
            judge = Judge(worker, target.held_as, survey.trusted)
            measured = _operator(judge, op_type, survey, target)
            return _with_generated(measured, judge, reference, survey, target)
        finally:
            idle.put(pair)

    node_tests.collected()  # Once, and not in each thread.
    pool = ThreadPoolExecutor(len(workers))
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of the extreme values.
            measured = list(progress(pool.map(one, survey.op_types)))
    finally:
        pool.shutdown(cancel_futures=True)
        for _, reference in pairs:
            reference.close()
    operators = {each.op_type: each.rows for each in measured if each.rows is not None}
    casts = _casts(operators["Cast"]) if "Cast" in operators else {}
    if not any(row.fallback for row in operators.get("Cast", ())):
        operators.pop("Cast", None)  # The table of casts says it all.
    return dataclasses.replace(
        target,
        other_types=frozenset(LOW_PRECISION),
        unusable_types=_unusable(measured),
        casts=casts,
        operators=operators,
    )


def updated(old: Target, new: Target, op_types: Collection[str]) -> Target:
    """`new`, in which only these operators are measured, with what `old` says of the others."""
    if old.operators and old.measured_on != new.measured_on:
        raise InputError(
            f"the file was measured on '{old.measured_on}', and this is '{new.measured_on}'. "
            "Measure all operators, or write to another file"
        )
    operators = {op: rows for op, rows in old.operators.items() if op not in op_types}
    operators |= new.operators
    # A type is unusable only while no operator runs in it.
    rows = (row for op, rows in operators.items() if op != "Cast" for row in rows)
    casts = new.casts if "Cast" in op_types else old.casts
    used = {dtype for row in rows for types in row.types.values() for dtype in types}
    used.update(*casts.values(), (source for source, results in casts.items() if results))
    unusable = (new if "Identity" in op_types else old).unusable_types - used
    return dataclasses.replace(new, unusable_types=unusable, casts=casts, operators=operators)


def _what_loads(worker: Worker, survey: Survey) -> Target:
    try:
        description = worker.start()
    except ProgramError as error:
        raise InputError(f"cannot use {survey.name}: {error}") from error
    judge, opset = Judge(worker, {}), survey.opset
    loads = [n for n in range(FIRST_OPSET, LAST_OPSET + 1) if not judge.cell(_simplest(n)).failure]
    if not loads or (opset is not None and opset not in loads):
        raise InputError(
            f"{survey.name} does not run even a float Identity at opset {opset or 'any'}"
        )
    at = f", at opset {opset}" if opset else ""
    return Target(
        name=survey.name,
        measured_on=f"{description}{at}; {platform.system()} {platform.machine()}",
        opsets=(loads[0], loads[-1]),
        max_ir_version=_newest_ir_version(worker, loads[0]),
        held_as=held_types(worker, opset or loads[-1]),
    )


def _simplest(opset: int) -> Cell:
    return Cell("Identity", opset, {"T": FLOAT, "V": FLOAT}, SAMPLES["Identity"])


def _newest_ir_version(worker: Worker, opset: int) -> int:
    model, feeds = _simplest(opset).build()
    oldest = model.ir_version
    for model.ir_version in range(onnx.IR_VERSION, oldest, -1):
        try:
            worker.load(model)
            worker.run(feeds)
        except ProgramError:
            continue
        return int(model.ir_version)
    return int(oldest)


def _operator(judge: Judge, op_type: str, survey: Survey, target: Target) -> Measured:
    first, last = target.opsets
    reads = Target(
        survey.name, opsets=(first, survey.opset or last), max_ir_version=target.max_ir_version
    )
    if op_type not in SAMPLES:
        return _by_node_tests(judge, op_type, reads, has_history=survey.opset is None)
    by_opset: dict[int, list[Finding]] = defaultdict(list)
    working: dict[int, list[Cell]] = defaultdict(list)
    for opset in _opsets(judge, op_type, range(first, last + 1), survey.opset):
        for cell in cells(op_type, opset):
            by_opset[opset].append(found := _finding(judge, cell))
            if not found.judgement.failure:
                working[opset].append(cell)
    typed = [finding for findings in by_opset.values() for finding in findings]
    if not working:
        return Measured(op_type, [] if typed else None, typed)
    newest = max(working)
    usual = {} if op_type == "Cast" else _most_ordinary(working[newest]).binding
    forms, device_forms = _form_findings(judge, working[newest], reads, by_opset), []
    # At the newest opset, a device that lags behind runs nothing, so no form would show there.
    on_device = [f.opset for f in typed if not f.judgement.failure and not f.judgement.on_cpu]
    if on_device and (older := max(on_device)) != newest:
        reads = dataclasses.replace(reads, opsets=(first, older))
        device_forms = _form_findings(judge, working[older], reads, by_opset)
    rows = operator_rows(by_opset, forms, usual, device_forms)
    return Measured(op_type, rows, [*typed, *forms, *device_forms])


def _with_generated(
    measured: Measured, judge: Judge, reference: Worker, survey: Survey, target: Target
) -> Measured:
    op_type, rows, findings, _ = measured
    if not rows or all(row.fallback for row in rows):  # Then ONNX Runtime itself would answer.
        return measured
    opset = survey.opset or _newest_opset(rows, target.opsets[1])
    if not has_generated_nodes(op_type, opset) or survey.amendments.rows(op_type, opset) == []:
        return measured
    experiments = Experiments(
        judge, reference, op_type, opset, rows, survey.amendments, survey.batch
    )
    experiments.run(survey.generated)
    return Measured(
        op_type, experiments.rows, [*findings, *experiments.findings], experiments.unexplained
    )


def _newest_opset(rows: Sequence[Row], last: int) -> int:
    """The newest at which the operator runs: on the device, if it ever does."""
    running = [row for row in rows if all(row.types.values())] or rows
    since = max(running, key=lambda row: (not row.fallback, row.since)).since
    return min((row.since - 1 for row in rows if row.since > since), default=last)


def _most_ordinary(working: Sequence[Cell]) -> Cell:
    return max(working, key=lambda cell: cell.ordinariness)


def _form_findings(
    judge: Judge, working: Sequence[Cell], reads: Target, by_opset: Mapping[int, Sequence[Finding]]
) -> list[Finding]:
    usual = _most_ordinary(working)
    tests = list(_node_test_findings(judge, usual.op_type, reads, by_opset))
    if usual.op_type == "Cast":  # A pair runs or does not: the table has no room for limits.
        return [dataclasses.replace(finding, features=frozenset()) for finding in tests]
    return [*(_finding(judge, cell, is_variant=True) for cell in _variants(usual, working)), *tests]


def _opsets(judge: Judge, op_type: str, loads: Sequence[int], only: int | None) -> list[int]:
    if only is not None:
        return [only]
    if op_type == "Cast":
        return _cast_opsets(judge, loads)
    # ONNX Runtime falls back on an operator's body only at the opsets that the body is written for.
    firsts = {}
    for opset in reversed(loads):
        if (signature := signature_at(op_type, opset)) is not None:
            schema: Any = signature.schema  # Its type stubs lack the function bodies.
            has_body = schema.has_function or schema.has_context_dependent_function
            firsts[opset if has_body else schema.since_version] = opset
    return sorted(firsts.values())


def _cast_opsets(judge: Judge, loads: Sequence[int]) -> list[int]:
    """With hundreds of pairs, only the newest, and those at which a device's kernel ends."""

    def is_on_cpu(opset: int) -> bool:
        return judge.cell(Cell("Cast", opset, {"T1": INT32, "T2": FLOAT}, SAMPLES["Cast"])).on_cpu

    last = next((opset for opset in reversed(loads) if not is_on_cpu(opset)), loads[-1])
    return [opset for opset in loads if opset in (last, last + 1, loads[-1])]


def _finding(judge: Judge, cell: Cell, *, is_variant: bool = False) -> Finding:
    judgement = judge.variant(cell) if is_variant else judge.cell(cell)
    features = described(cell.model, cell.feeds())[1]
    label = str(cell.sample) if is_variant else "sample"
    return Finding(label, cell.opset, cell.binding, features, judgement, is_variant)


def _variants(usual: Cell, working: Sequence[Cell]) -> Iterator[Cell]:
    """Those that are valid at this opset, and that some reference can run."""
    pairs = itertools.chain(
        itertools.product([usual], variants.variants(usual.op_type)),
        ((c, s) for c in working for s in variants.typed_variants(c.op_type, c.data_type)),
    )
    for cell, sample in pairs:
        variant = dataclasses.replace(cell, sample=sample)
        if variant.is_valid and next(references(variant, variant.feeds()), None):
            yield variant


def _node_test_findings(
    judge: Judge, op_type: str, reads: Target, by_opset: Mapping[int, Sequence[Finding]]
) -> Iterator[Finding]:
    """Those in whose types and opset the sample runs. A type that it does not vary is a feature."""
    for label, example in node_tests.examples(op_type, reads):
        use, features = described(example.model, example.feeds)
        opset = max((n for n in by_opset if n <= use.opset), default=min(by_opset, default=0))
        typed = by_opset.get(opset, ())
        types = {v: t for v, t in use.types.items() if typed and v in typed[0].types}
        if not any(f.judgement.failure and f.types.items() >= types.items() for f in typed):
            signature = signature_at(op_type, use.opset)
            free = [v for v in use.types if signature and len(signature.allowed[v]) > 1]
            features |= {Feature("types", v, use.types[v]) for v in free if v not in types}
            judgement = judge.example(example, use.types.values())
            yield Finding(label, use.opset, types, features, judgement)


def _by_node_tests(judge: Judge, op_type: str, reads: Target, *, has_history: bool) -> Measured:
    """With no sample, one row stands for all types."""
    forms = list(_node_test_findings(judge, op_type, reads, {}))
    passing = [finding for finding in forms if not finding.judgement.failure]
    if not forms:
        return Measured(op_type, None, forms)
    if not passing and has_history:  # It may run at an opset that has no test.
        signature = signature_at(op_type, min(finding.opset for finding in forms))
        assert signature is not None
        nothing = {signature.outputs[0]: frozenset[DataType]()}
        return Measured(op_type, [Row(signature.schema.since_version, nothing)], forms)
    if not passing:
        return Measured(op_type, [], forms)
    best = min(passing, key=lambda finding: finding.judgement.on_cpu)
    sample = dataclasses.replace(best, judgement=Judgement("", best.judgement.on_cpu))
    return Measured(op_type, operator_rows({1: [sample]}, forms, {}), forms)


def _unusable(measured: Sequence[Measured]) -> frozenset[DataType]:
    """The types with which nothing runs, not even Identity."""
    tried = {
        dtype
        for each in measured
        if each.op_type == "Identity"
        for finding in each.findings
        for dtype in finding.types.values()
    }
    findings = (f for each in measured for f in each.findings if not f.judgement.failure)
    return frozenset(tried - {t for f in findings for t in f.types.values()})


def _casts(rows: Sequence[Row]) -> dict[DataType, frozenset[DataType]]:
    return {
        source: frozenset(t for row in rows if source in row.types["T1"] for t in row.types["T2"])
        for source in (*STANDARD, *LOW_PRECISION)
    }
