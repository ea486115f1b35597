"""Choosing what runs the original and the result, and starting it."""

from __future__ import annotations

import contextlib
import importlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx_ir as ir

from lowering import engines
from lowering.common.dtypes import INTEGERS, element_type
from lowering.common.graphs import all_graphs
from onnx_norm.emit.lowered import Lowered, backend_of
from onnx_norm.emit.machine import runnable_here
from onnx_norm.errors import InputError
from onnx_norm.files.serialize import Skeleton, tensors
from onnx_norm.files.write import write
from onnx_norm.passes.check import checker_error
from onnx_norm.report import Code
from onnx_norm.runtimes import programs
from onnx_norm.runtimes.clock import Clock
from onnx_norm.runtimes.consumers import CONSUMERS, Consumer
from onnx_norm.runtimes.programs import LoadedProgram, ProgramError
from onnx_norm.runtimes.supervisor import isolated
from onnx_norm.verification.inputs.decoders import Decoder
from onnx_norm.verification.subject import Subject

# From here on, IREE's faster code makes up for its slower compiler.
BIG_MODEL_BYTES = 50_000_000
ORIGINAL, RESULT = "the original", "the result"
_INEXACT_IN_RUNTIME = {"ReduceL1", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare"}


class Runtimes:
    """Programs and their files last as long as `stack`."""

    def __init__(self, stack: contextlib.ExitStack, engine: str | None, clock: Clock) -> None:
        self._stack, self._engine, self._clock = stack, engine, clock

    def baselines(
        self, original: ir.Model, notes: list[str], *, wants_numpy: bool = False
    ) -> list[LoadedProgram]:
        """The ways to run the original, best first."""
        path, found = self._written(skeleton := Skeleton(original)), []
        try:
            found.append(self._started(ORIGINAL, _in_onnx_runtime(original), path))
        except ProgramError as error:
            notes.append(f"ONNX Runtime does not load the original: {error}")
        # The evaluator would compute something even for an invalid graph.
        if (wants_numpy or not found) and checker_error(skeleton) is None:
            try:
                found.insert(0, self._in_evaluator(ORIGINAL, path))
            except ProgramError as error:
                notes.append(f"ONNX's reference evaluator does not load the original: {error}")
        return found

    def load(self, subject: Subject, notes: list[str]) -> LoadedProgram:
        if subject.lowered is not None:
            return self._compiled(subject.lowered, weight_bytes(subject.model), notes)
        path = self._written(Skeleton(subject.model))
        if (name := subject.consumer) not in ("", "ort"):
            if not (obstacle := self._obstacle(CONSUMERS[name])):
                return self._started(RESULT, CONSUMERS[name].load, path)
            notes.append(f"The result did not run on {name}: {obstacle}.")
        if name != "ort" and _has_moved_integer_reduction(subject):
            return self._in_evaluator(RESULT, path)
        try:
            return self._started(RESULT, _in_onnx_runtime(subject.model), path)
        except ProgramError as error:
            if subject.report.target == "ort" or not programs.lacks_a_kernel(error):
                raise
            notes.append(f"ONNX Runtime does not load the result: {error}")
            return self._in_evaluator(RESULT, path)

    def _obstacle(self, consumer: Consumer) -> str:
        """Why it cannot be used here, if it cannot."""
        try:
            with isolated(lambda: LoadedProgram(consumer.describe(), list), RESULT, self._clock):
                return ""
        except ProgramError as error:
            return str(error)

    def evaluated(self, original: ir.Model) -> LoadedProgram:
        return self._in_evaluator(ORIGINAL, self._written(Skeleton(original)))

    def _in_evaluator(self, role: str, path: Path) -> LoadedProgram:
        importlib.import_module("onnx.reference.ops")  # Once here, and not in each process.
        return self._started(role, programs.in_reference_evaluator, path)

    def _compiled(self, lowered: Lowered, size: int, notes: list[str]) -> LoadedProgram:
        lowered = runnable_here(lowered, notes)
        backend = backend_of(lowered)
        has_slow_default = backend.engines[:2] == ("jit", "iree")
        # A decoder's step is a few tokens, so its calls take less time than IREE's compiler.
        is_big = size >= BIG_MODEL_BYTES and not Decoder.of(backend.model.graph)
        if self._engine is None and is_big and has_slow_default and engines.is_installed("iree"):
            try:
                return self._started(RESULT, programs.in_engine, lowered, "iree")
            except ProgramError as error:
                notes.append(f"{error}; using the JIT.")
        engine = backend.engine(self._engine)
        if engine == "xla" and "jax" in sys.modules:  # A fork would wait for threads that it lacks.
            return programs.in_engine(lowered, engine)
        return self._started(RESULT, programs.in_engine, lowered, engine)

    def _started(
        self, role: str, load: Callable[..., LoadedProgram], *arguments: Any
    ) -> LoadedProgram:
        return self._stack.enter_context(isolated(lambda: load(*arguments), role, self._clock))

    def _written(self, skeleton: Skeleton) -> Path:
        try:
            folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="onnx_norm-"))
            write(skeleton, path := Path(folder, "model.onnx"))
        except (InputError, OSError) as error:
            raise InputError(
                f"verifying needs a copy of the model in the folder that TMPDIR names: {error}"
            ) from error
        return path


def rounds_when_packed(model: ir.Model) -> bool:
    """Whether ONNX Runtime would round activations to 8 bits, if it packed the weights."""
    return any(node.op_type == "QMoE" for graph in all_graphs(model) for node in graph)


def _in_onnx_runtime(model: ir.Model) -> Callable[[Path], LoadedProgram]:
    """Returns a loader whose settings keep this model's results those of its operators."""
    used = {node.op_type for graph in all_graphs(model) for node in graph}
    prepacks = not rounds_when_packed(model)

    def load(path: Path) -> LoadedProgram:
        program = programs.in_onnx_runtime(
            path,
            # Each thread quantizes its share of the batch on a scale of its own.
            threads=int("DynamicQuantizeLSTM" in used),
            prepacks=prepacks,
        )
        return programs.reseeding(program) if "Dropout" in used else program

    return load


def _has_moved_integer_reduction(subject: Subject) -> bool:
    """ONNX Runtime rounds and saturates one, so it cannot stand in for a consumer that wraps."""
    changes = subject.report.changes
    moved = _INEXACT_IN_RUNTIME & {c.op_type for c in changes if c.code == Code.TARGET_TYPE}
    nodes = (node for graph in all_graphs(subject.model) for node in graph)
    return bool(moved) and any(
        node.op_type in _INEXACT_IN_RUNTIME and element_type(node.outputs[0]) in INTEGERS
        for node in nodes
    )


def weight_bytes(model: ir.Model) -> int:
    return sum(t.nbytes for t in tensors(model) if t.dtype != ir.DataType.STRING)
