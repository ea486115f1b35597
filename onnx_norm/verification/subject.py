"""What is being verified: a normalized model, and perhaps the module made from it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE, FLOAT, FLOAT16, INT32, Array, element_type, finite_range
from lowering.common.graphs import all_graphs, defined_values, label
from onnx_norm.analysis.proofs import Assumptions
from onnx_norm.emit.lowered import Lowered, backend_of
from onnx_norm.files.read import working_copy
from onnx_norm.report import Code, Grade, Quantization, Report
from onnx_norm.results import Normalized, copy_of, premises_of
from onnx_norm.runtimes.programs import LoadedProgram, input_bounds, size_bounds
from onnx_norm.types.elements import convert
from onnx_norm.verification.indices import Translator

Result: TypeAlias = Normalized[Any] | Lowered


@dataclass(frozen=True)
class Subject:
    model: ir.Model
    report: Report
    lowered: Lowered | None = None
    # Where the model is meant to run, and what it takes for granted there.
    consumer: str = ""
    assumed: Assumptions = field(default_factory=Assumptions)

    @classmethod
    def of(cls, result: Result) -> Subject:
        if isinstance(result, Lowered):
            return cls(working_copy(backend_of(result).model), result.report, result)
        consumer, assumed = premises_of(result)
        return cls(copy_of(result), result.report, None, consumer, assumed)

    def with_model(self, model: ir.Model) -> Subject:
        """A part or a variant of the model, lowered as the whole was. That can be refused."""
        lowered = self.lowered and Lowered(backend_of(self.lowered).with_model(model))
        return replace(self, model=model, lowered=lowered)

    def changed_nodes(self, graph: ir.Graph) -> set[ir.Node]:
        """The graph's nodes that the report says were changed, or changed inside."""
        labels = {change.node.split(" > ")[0] for change in self.report.changes}
        return {node for node in graph if label(node) in labels}

    def has_change(self, code: Code, grade: Grade | None = None) -> bool:
        return any(c.code == code and grade in (None, c.grade) for c in self.report.changes)

    @property
    def assumes_small_integers(self) -> bool:
        """Whether the user vouched for that, with `--allow`."""
        return any(
            c.grade == Grade.LOSSY and c.code not in (Code.POW, Code.FLOATS)
            for c in self.report.changes
        )

    @functools.cached_property
    def narrowest_float(self) -> DataType:
        """The type in which wider floats were computed, with `--allow precision`."""
        if self.has_change(Code.FLOATS, Grade.LOSSY):
            types = (v.dtype for graph in all_graphs(self.model) for v in defined_values(graph))
            return FLOAT16 if FLOAT16 in types else FLOAT
        return FLOAT if self.has_change(Code.TARGET_TYPE, Grade.LOSSY) else DOUBLE

    @property
    def stated_ranges(self) -> dict[str, tuple[float, float]]:
        """With `--range`, or by asking for an int32 interface."""
        inputs = self.model.graph.inputs if self.has_change(Code.INTERFACE) else ()
        names = (str(value.name) for value in inputs if element_type(value) == INT32)
        return self._of_numbers(dict.fromkeys(names, finite_range(INT32)) | self.report.ranges)

    @property
    def input_ranges(self) -> dict[str, tuple[float, float]]:
        """What the user stated, and what the target or a TOSA module takes for granted."""
        if self.lowered is None:
            assumed = self.assumed.inputs.items()
            needed = {name: (each.low, each.high) for name, each in assumed}
            return self._of_numbers(self.stated_ranges | needed | self.report.ranges)
        return self._of_numbers(self.stated_ranges | input_bounds(self.lowered.module))

    @property
    def size_ranges(self) -> dict[str, tuple[float, float]]:
        """The ranges that the result's buffers are planned for."""
        return size_bounds(self.lowered.module) if self.lowered else {}

    def _of_numbers(self, ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        """Without the ranges of indices, which are given as strings."""
        indices = {port.name for port in self.report.vocabularies}
        return {name: ends for name, ends in ranges.items() if name not in indices}

    def adapted(self, program: LoadedProgram, original: ir.Graph) -> LoadedProgram:
        """With the original's types on the outside, if the user let them change."""
        if not self.has_change(Code.INTERFACE):
            return program
        inputs = {value.name: value for value in self.model.graph.inputs}
        quantized = {port.name: port for port in self.report.quantization}

        def run(feeds: Mapping[str, Array]) -> list[Any]:
            translator = Translator(self.report.vocabularies)
            given = {name: translator.indices(name, x) for name, x in feeds.items()}
            given = {name: _quantized(x, quantized.get(name)) for name, x in given.items()}
            results = program({name: _like(x, inputs.get(name)) for name, x in given.items()})
            return [
                translator.strings(str(port.name), y)
                if translator.has(str(port.name))
                else _like(_dequantized(y, quantized.get(str(port.name))), port)
                for y, port in zip(results, original.outputs, strict=True)
            ]

        return LoadedProgram(program.name, run)


def _quantized(x: Array, port: Quantization | None) -> Array:
    if port is None:
        return x
    dtype, (scale, zero) = DataType[port.type.upper()], _parameters(port, x.ndim)
    least, greatest = finite_range(dtype)
    with np.errstate(all="ignore"):
        steps = np.fmax(np.rint(x.astype(np.float32) / scale) + zero, least)
    return np.asarray(steps.clip(max=greatest)).astype(dtype.numpy())


def _dequantized(y: Any, port: Quantization | None) -> Any:
    if port is None:
        return y
    scale, zero = _parameters(port, y.ndim)
    return np.asarray((y.astype(np.int64) - zero).astype(np.float32) * scale)


def _parameters(port: Quantization, rank: int) -> tuple[Array, Array]:
    shape = [] if port.axis is None else [-1, *[1] * (rank - 1 - port.axis % rank)]
    return np.array(port.scale, np.float32).reshape(shape), np.reshape(port.zero_point, shape)


def _like(array: Any, port: ir.Value | None) -> Any:
    node = port.producer() if port else None
    if node is not None and node.op_type == "ZipMap" and isinstance(array, np.ndarray):
        [labels] = (attribute.value for attribute in node.attributes.values())
        return [dict(zip(labels, row.tolist(), strict=True)) for row in np.atleast_2d(array)]
    dtype = element_type(port)
    return array if dtype is None else convert(array, dtype)
