"""Running every cell, and turning the outcomes into a target."""

from __future__ import annotations

import dataclasses
import itertools
import platform
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOATS_16, STANDARD, Array
from lowering.common.schemas import FIRST_OPSET
from lowering.common.traits import Trait, operators_with
from onnx_norm.errors import InputError
from onnx_norm.probe import samples
from onnx_norm.probe.cells import Cell, Fill, cells, large_values, plain_values
from onnx_norm.probe.consumers import OnnxRuntime
from onnx_norm.probe.worker import Failed, Worker
from onnx_norm.targets.limits import DOUBLE_BITS, limited
from onnx_norm.targets.target import LAST_OPSET, Binding, Pattern, Row, Target
from onnx_norm.types.elements import convert
from onnx_norm.types.semantics import Semantics, semantics
from onnx_norm.types.signature import signature_at
from onnx_norm.verification.comparison import compare
from onnx_norm.verification.tolerance import Tolerance

Progress: TypeAlias = Callable[[Sequence[Cell]], Iterable[Cell]]
# The bindings that work, by operator and opset.
Working: TypeAlias = dict[tuple[str, int], list[Binding]]

# With the opset that brought each.
_REDUCTIONS = {"add": 16, "mul": 16, "max": 18, "min": 18}
_PATTERNS = {
    Pattern.NONZERO_ABOVE_RANK_1: ("NonZero", samples.GENERAL_NONZERO),
    Pattern.GENERAL_SCATTER_ND: ("ScatterND", samples.GENERAL_SCATTER_ND),
}


def measure(
    worker: Worker, name: str, op_types: Sequence[str], opset: int | None, progress: Progress
) -> Target:
    """Each operator at `opset` or, with None, at every opset at which its schema changes."""
    try:
        description = worker.start()
    except Failed as error:
        raise InputError(f"cannot use {name}: {error}") from error
    loads = [n for n in range(FIRST_OPSET, LAST_OPSET + 1) if _works(worker, _simplest(n))]
    if not loads or (opset is not None and opset not in loads):
        raise InputError(f"{name} does not run even a float Identity at opset {opset or 'any'}")
    planned = [cell for op in op_types for n in _opsets(op, loads, opset) for cell in cells(op, n)]
    working: Working = {(c.op_type, c.opset): [] for c in planned}
    inexact: dict[str, frozenset[DataType]] = defaultdict(frozenset)
    for cell in progress(planned):
        if not _works(worker, cell):
            continue
        kind, dtype = _kind(cell), next(iter(cell.binding.values()))
        if (
            dtype.is_integer()
            and kind is not Semantics.REAL
            and not _works(worker, cell, large_values)
        ):
            if kind in (Semantics.DATA_MOVEMENT, Semantics.COMPARISON):
                continue
            inexact[cell.op_type] |= {dtype}
        working[cell.op_type, cell.opset].append(cell.binding)
    operators = _operators(working, has_history=opset is None)
    for op_type, types in inexact.items():
        operators[op_type] = limited(operators[op_type], types, exact_bits=DOUBLE_BITS)
    for op_type, types in _without_reductions(worker, working).items():
        operators[op_type] = limited(operators[op_type], types, attributes={"reduction": ("none",)})
    at = f", at opset {opset}" if opset else ""
    return Target(
        name=name,
        measured_on=f"{description}{at}; {platform.system()} {platform.machine()}",
        opsets=(loads[0], loads[-1]),
        max_ir_version=_newest_ir_version(worker, loads[0]),
        unusable_types=_unusable(working),
        avoid=frozenset(_wrong_patterns(worker, working)),
        casts=_casts(working),
        operators=operators,
    )


def _simplest(opset: int) -> Cell:
    return Cell("Identity", opset, {"T": FLOAT, "V": FLOAT}, samples.SAMPLES["Identity"])


def _newest_ir_version(worker: Worker, opset: int) -> int:
    model, feeds = _simplest(opset).build()
    oldest = model.ir_version
    for model.ir_version in range(onnx.IR_VERSION, oldest, -1):
        try:
            worker.run(model, feeds)
        except Failed:
            continue
        return int(model.ir_version)
    return int(oldest)


def _opsets(op_type: str, loads: list[int], only: int | None) -> list[int]:
    if only is not None or op_type == "Cast":
        return [only or loads[-1]]
    # ONNX Runtime falls back on an operator's body only at the opsets that the body is written for.
    firsts = {}
    for opset in reversed(loads):
        if (signature := signature_at(op_type, opset)) is not None:
            schema: Any = signature.schema  # Its type stubs lack the function bodies.
            has_body = schema.has_function or schema.has_context_dependent_function
            firsts[opset if has_body else schema.since_version] = opset
    return sorted(firsts.values())


def _kind(cell: Cell) -> Semantics:
    return semantics(ir.node(cell.op_type, []))


def _works(worker: Worker, cell: Cell, fill: Fill = plain_values) -> bool:
    """Whether the cell runs, with results of the right types that agree with a reference."""
    if cell.op_type == "Cast" and not cell.binding["T2"].is_signed():
        fill = _without_negative_floats(fill)
    model, feeds = cell.build(fill)
    try:
        results = worker.run(model, feeds)
    except Failed:
        return False
    types = [DataType(output.type.tensor_type.elem_type) for output in model.graph.output]
    if [result.dtype for result in results] != [dtype.numpy() for dtype in types]:
        return False
    if cell.op_type in operators_with(Trait.RANDOM):
        return True
    tolerance = Tolerance(1e-4 if set(FLOATS_16).isdisjoint(cell.binding.values()) else 2e-2)
    verdicts = (
        len(results) == len(expected)
        and not any(
            compare("", "", result, convert(np.asarray(right), dtype), tolerance).problem
            for result, right, dtype in zip(results, expected, types, strict=True)
        )
        for expected in _references(cell, fill, feeds)
    )
    return next(verdicts, True) or any(verdicts)


def _without_negative_floats(fill: Fill) -> Fill:
    """Their cast to an unsigned type is undefined."""
    return lambda dtype, *rest: (
        abs(fill(dtype, *rest)) if dtype.is_floating_point() else fill(dtype, *rest)
    )


def _references(cell: Cell, fill: Fill, feeds: Mapping[str, Array]) -> Iterator[list[Any]]:
    """ONNX's evaluator, then ONNX Runtime in float: the evaluator is wrong at some old opsets."""

    def in_float(
        is_replaced: Callable[[DataType], bool],
    ) -> tuple[onnx.ModelProto, dict[str, Array]]:
        binding = {v: FLOAT if is_replaced(t) else t for v, t in cell.binding.items()}
        model, typed = dataclasses.replace(cell, binding=binding).build(fill)
        return model, {name: feeds[name].astype(array.dtype) for name, array in typed.items()}

    def evaluated() -> list[Any]:
        model, inputs = in_float(lambda dtype: dtype in FLOATS_16)
        with warnings.catch_warnings(action="ignore"):
            return list(ReferenceEvaluator(model).run(None, inputs))

    def in_onnx_runtime() -> list[Any]:
        first = next(iter(cell.binding.values()))
        return OnnxRuntime().run(*in_float(lambda t: t.is_floating_point() or t == first))

    for reference in (evaluated, in_onnx_runtime) if fill is not large_values else (evaluated,):
        try:
            results = reference()
        except Exception:  # Neither has every operator at every opset.
            continue
        yield results


def _wrong_patterns(worker: Worker, working: Working) -> Iterator[Pattern]:
    for pattern, (op_type, sample) in _PATTERNS.items():
        for (op, opset), bindings in working.items():
            general = (
                Cell(op, opset, b, sample) for b in bindings if op == op_type and b["T"] == FLOAT
            )
            if not all(_works(worker, cell) for cell in general):
                yield pattern


def _without_reductions(worker: Worker, working: Working) -> dict[str, frozenset[DataType]]:
    """The types in which a scatter runs, but not with each of its reductions."""
    found: dict[str, frozenset[DataType]] = defaultdict(frozenset)
    for (op_type, opset), bindings in working.items():
        if op_type not in ("ScatterElements", "ScatterND"):
            continue
        sample = samples.SAMPLES[op_type]
        reductions = [name for name, since in _REDUCTIONS.items() if since <= opset]
        for binding, reduction in itertools.product(bindings, reductions):
            reducing = dataclasses.replace(sample, keywords={"reduction": reduction})
            if not _works(worker, Cell(op_type, opset, binding, reducing)):
                found[op_type] |= {binding["T"]}
    return found


def _unusable(working: Working) -> frozenset[DataType]:
    """The types with which nothing runs, not even Identity."""
    identities = [signature_at(op, opset) for op, opset in working if op == "Identity"]
    tried = {
        t for signature in identities if signature for t in signature.allowed[signature.inputs[0]]
    }
    ran = {t for bindings in working.values() for binding in bindings for t in binding.values()}
    return frozenset(tried.intersection(STANDARD) - ran)


def _casts(working: Working) -> dict[DataType, frozenset[DataType]]:
    return {
        source: frozenset(binding["T2"] for binding in bindings if binding["T1"] == source)
        for (op_type, _), bindings in working.items()
        if op_type == "Cast"
        for source in STANDARD
    }


def _operators(working: Working, *, has_history: bool) -> dict[str, list[Row]]:
    operators: dict[str, list[Row]] = defaultdict(list)
    latest: dict[str, list[Binding]] = {}
    for (op_type, opset), bindings in working.items():
        if op_type != "Cast" and latest.get(op_type) != bindings:
            since = opset if has_history and op_type in latest else 1
            latest[op_type] = bindings
            nothing = [dict.fromkeys(next(cells(op_type, opset)).binding, frozenset[DataType]())]
            operators[op_type] += [Row(since, types) for types in _merged(bindings) or nothing]
    return dict(operators)


def _merged(bindings: list[Binding]) -> list[dict[str, frozenset[DataType]]]:
    """Few rows that admit just these bindings: those that differ in one variable are joined."""
    rows = [{variable: frozenset({dtype}) for variable, dtype in b.items()} for b in bindings]
    for variable in bindings[0] if bindings else ():
        joined: dict[object, dict[str, frozenset[DataType]]] = {}
        for row in rows:
            rest = tuple(types for name, types in row.items() if name != variable)
            joined.setdefault(rest, row)[variable] |= row[variable]
        rows = list(joined.values())
    return rows
