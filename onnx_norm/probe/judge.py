"""Running one probe case, and judging its results."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import (
    BOOL,
    DOUBLE,
    FLOAT,
    FLOATS,
    FLOATS_16,
    INT32,
    INTEGERS,
    LOW_PRECISION,
    Array,
)
from lowering.common.intervals import INT32_RANGE, Interval
from lowering.common.traits import Trait, operators_with
from onnx_norm.probe import values
from onnx_norm.probe.cells import Cell
from onnx_norm.probe.node_tests import Example
from onnx_norm.probe.samples import MATRIX
from onnx_norm.probe.values import Fill
from onnx_norm.runtimes.evaluator import evaluator
from onnx_norm.runtimes.programs import ProgramError, in_onnx_runtime
from onnx_norm.runtimes.supervisor import Worker
from onnx_norm.targets.rows import DOUBLE_BITS
from onnx_norm.types.elements import convert, holds, is_exact_in
from onnx_norm.types.semantics import Semantics, semantics
from onnx_norm.verification.comparison import compare
from onnx_norm.verification.tolerance import Tolerance

FLOAT_BITS = 24
_OF_NODE_TESTS = Tolerance(1e-3, 1e-5, is_scaled=True)
# ONNX does not say what these do with a NaN.
_NO_NAN = frozenset(
    """ArgMax ArgMin Hardmax ReduceMax ReduceMin Shrink Sign ThresholdedRelu TopK
    Unique""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Judgement:
    # Empty if it ran right.
    failure: str = ""
    on_cpu: bool = False
    # Fields of `Row`: how well it runs.
    quality: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Judge:
    """A case in one of the `trusted` types counts as right if it loads."""

    worker: Worker
    held_as: Mapping[DataType, DataType]
    trusted: Collection[DataType] = ()

    def example(self, example: Example, types: Collection[DataType]) -> Judgement:
        try:
            on_cpu = self.worker.load(example.model)
            if not set(types).isdisjoint(self.trusted) or self.is_past_held_type(example):
                return Judgement("", on_cpu)
            results = self.worker.run(example.feeds)
            return Judgement(_mismatch(results, example.expected, tolerance_in(types)), on_cpu)
        except ProgramError as error:
            return Judgement(str(error))

    def failure(self, example: Example, tolerances: Sequence[Tolerance]) -> str:
        """How it fails, if it does. Each result has a tolerance of its own."""
        try:
            self.worker.load(example.model)
            return _mismatch(self.worker.run(example.feeds), example.expected, tolerances)
        except ProgramError as error:
            return str(error)

    def cell(self, cell: Cell) -> Judgement:
        if (judgement := self._on_plain_values(cell)).failure or self._is_trusted(cell):
            return judgement
        if (quality := self._quality(cell)) is None:
            return Judgement("it is right only for some values")
        return dataclasses.replace(judgement, quality=quality)

    def variant(self, cell: Cell) -> Judgement:
        """A scatter's reduction is arithmetic that its sample does not have."""
        judgement = self._on_plain_values(cell)
        if "reduction" in cell.sample.keywords and cell.data_type.bitwidth >= INT32.bitwidth:
            if not judgement.failure and cell.data_type in INTEGERS:
                if not self._is_exact_within(cell, INT32_RANGE):
                    return Judgement("it is right only for small integers")
        return judgement

    def _is_trusted(self, cell: Cell) -> bool:
        return not set(cell.binding.values()).isdisjoint(self.trusted)

    def _on_plain_values(self, cell: Cell) -> Judgement:
        try:
            on_cpu = self.worker.load(cell.model)
        except ProgramError as error:
            return Judgement(str(error))
        failure = "" if self._is_trusted(cell) else self._failure(cell, values.plain_values)
        return Judgement(failure, on_cpu)

    def is_past_held_type(self, example: Example) -> bool:
        """Then a failure would say nothing new."""
        for array in (*example.feeds.values(), *example.expected):
            dtype = DataType.from_numpy(array.dtype)
            if not holds(held := self.held_as.get(dtype, dtype), dtype):
                if not (np.isfinite(array).all() if dtype == DOUBLE else is_exact_in(array, held)):
                    return True
        return False

    def _quality(self, cell: Cell) -> dict[str, Any] | None:
        dtype, kind = cell.data_type, semantics(ir.node(cell.op_type, []))
        if cell.op_type in operators_with(Trait.RANDOM):
            return {}
        is_narrowed = not holds(self.held_as.get(dtype, dtype), dtype)
        if cell.op_type == "Cast" and cell.binding["T2"] == BOOL and not is_narrowed:
            if self._failure(cell, values.nearly_false):
                return None
        if dtype in INTEGERS and (kind is not Semantics.REAL or cell.op_type == "Cast"):
            return self._integer_quality(cell, dtype)
        found: dict[str, Any] = {}
        if is_narrowed or cell.op_type == "Cast":
            return found
        if dtype in FLOATS and cell.sample.operands[0] == MATRIX:
            fills = [values.infinities, *([] if cell.op_type in _NO_NAN else [values.nans])]
            if any(self._failure(cell, fill) for fill in fills):
                found["finite_only"] = True
        if dtype == DOUBLE and self._rounds_to_float(cell):
            found["computed_as"] = FLOAT
        return found

    def _integer_quality(self, cell: Cell, dtype: DataType) -> dict[str, Any] | None:
        """The widest range in which it is exact. For a type held in another, within that."""
        held, whole = self.held_as.get(dtype, dtype), Interval.of_type(dtype)
        if holds(held, dtype):
            bits = dtype.bitwidth - dtype.is_signed()
            if not any(self._failure(cell, f) for f in (values.large_values, *values.within(bits))):
                return {}
        else:
            whole &= Interval.of_type(held)
            if self._is_exact_within(cell, whole):
                return {}
        if cell.op_type == "Cast":
            return None
        widest = min(DOUBLE_BITS, dtype.bitwidth)
        ranges: list[tuple[Interval, dict[str, Any]]] = [
            (Interval(-(2**widest), 2**widest), {"exact_bits": widest}),
            (INT32_RANGE, {"computed_as": INT32}),
            (Interval(-(2**FLOAT_BITS), 2**FLOAT_BITS), {"exact_bits": FLOAT_BITS}),
        ]
        return next((q for limit, q in ranges if self._is_exact_within(cell, whole & limit)), None)

    def _is_exact_within(self, cell: Cell, limit: Interval) -> bool:
        fills = values.within(int(limit.high - 1).bit_length())
        if limit == Interval.of_type(cell.data_type):
            fills.append(values.large_values)
        return not any(self._failure(cell, fill, limit) for fill in fills)

    def _rounds_to_float(self, cell: Cell) -> bool:
        def is_float(results: Sequence[Array]) -> bool:
            return all(is_exact_in(y, FLOAT) for y in results if y.dtype == np.float64)

        feeds = cell.feeds(values.fine_values)
        with contextlib.suppress(ProgramError):
            if is_float(self.worker.run(feeds)):
                return not is_float(next(references(cell, feeds), []))
        return False

    def _failure(self, cell: Cell, fill: Fill, limit: Interval | None = None) -> str:
        """With `limit`, results that would be past it in exact arithmetic do not count."""
        if cell.op_type == "Cast" and cell.binding["T2"] in LOW_PRECISION:
            fill = values.ones
        elif cell.op_type == "Cast" and not cell.binding["T2"].is_signed():
            fill = values.without_negative_floats(fill)
        feeds = cell.feeds(fill)
        try:
            results = self.worker.run(feeds)
        except ProgramError as error:
            return str(error)
        types = [DataType(y.type.tensor_type.elem_type) for y in cell.model.graph.output]
        if [result.dtype for result in results] != [dtype.numpy() for dtype in types]:
            return "its results have other types"
        if cell.op_type in operators_with(Trait.RANDOM):
            return ""
        tolerance = Tolerance(1e-4 if set(FLOATS_16).isdisjoint(cell.binding.values()) else 2e-2)
        failure = ""
        for right in references(cell, feeds):
            expected = [convert(y, dtype) for y, dtype in zip(right, types, strict=False)]
            if limit is not None and results[0].shape == expected[0].shape:
                expected[0] = np.where(
                    _is_past(cell, feeds, expected[0], limit), *(y[0] for y in (results, expected))
                )
            if not (failure := _mismatch(results, expected, tolerance)):
                break
            if fill is not values.plain_values and cell.data_type in INTEGERS:
                break  # The second reference is in float.
        return failure


def tolerance_in(types: Collection[DataType]) -> Tolerance:
    """For a node test or a generated node."""
    return _OF_NODE_TESTS if set(FLOATS_16).isdisjoint(types) else Tolerance(2e-2)


def _is_past(cell: Cell, feeds: Mapping[str, Array], wrapped: Array, limit: Interval) -> Array:
    """The same operator on doubles shows where the integers have wrapped."""
    exact = wrapped.astype(float)
    if semantics(ir.node(cell.op_type, [])) in (Semantics.MODULAR, Semantics.TRUNCATING):
        real = {name: array.astype(float) for name, array in feeds.items()}
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # Bits need integers.
            [result] = evaluator(cell.model).run(None, real)
            exact = np.array(result).reshape(exact.shape)
    return np.asarray(~((limit.low <= exact) & (exact <= limit.high)))


def _mismatch(
    results: Sequence[Array], expected: Sequence[Array], tolerance: Tolerance | Sequence[Tolerance]
) -> str:
    if len(results) != len(expected):
        return f"it has {len(results)} results"
    tolerances = [tolerance] * len(expected) if isinstance(tolerance, Tolerance) else tolerance
    triples = zip(results, expected, tolerances, strict=True)
    problems = (compare("", "", *triple).problem for triple in triples)
    return next(filter(None, problems), "")


def references(cell: Cell, feeds: Mapping[str, Array]) -> Iterator[list[Array]]:
    """ONNX's evaluator, then ONNX Runtime in float: the evaluator is wrong at some old opsets."""

    def in_float(
        is_replaced: Callable[[DataType], bool],
    ) -> tuple[onnx.ModelProto, dict[str, Array]]:
        binding = {v: FLOAT if is_replaced(t) else t for v, t in cell.binding.items()}
        other = cell if binding == cell.binding else dataclasses.replace(cell, binding=binding)
        return other.model, {name: feeds[name].astype(x.dtype) for name, x in other.feeds().items()}

    def evaluated() -> Any:
        model, inputs = in_float(lambda dtype: dtype in FLOATS_16)
        with np.errstate(all="ignore"):
            return evaluator(model).run(None, inputs)

    def in_runtime() -> Any:
        model, inputs = in_float(lambda t: t.is_floating_point() or t == cell.data_type)
        return in_onnx_runtime(model.SerializeToString(), threads=1)(inputs)

    if cell.sample.answer is not None:
        yield [cell.sample.answer(*feeds.values())]
    is_ignored = {"clip", "sequence_lens"} & cell.sample.keywords.keys()  # By the evaluator.
    for reference in [in_runtime] if is_ignored else [evaluated, in_runtime]:
        try:
            results = reference()
        except Exception:  # Neither has every operator at every opset.
            continue
        yield [*map(np.asarray, results)]
