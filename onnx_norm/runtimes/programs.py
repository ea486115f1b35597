"""Models and modules, loaded once so that they can be called many times."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from lowering.common.dtypes import Array
from lowering.common.errors import LoweringError
from onnx_norm.emit.lowered import Lowered, backend_of, compiled
from onnx_norm.errors import root_cause
from onnx_norm.runtimes.clock import TimeLimitError

ONNX_RUNTIME, EVALUATOR = "ONNX Runtime", "ONNX's reference evaluator"
_FATAL_ONLY = 4
_ENGINE_NAMES = {"native": "the native engine", "jit": "the MLIR JIT", "iree": "IREE", "xla": "XLA"}


class ProgramError(Exception):
    """A program does not load, or does not run on some inputs."""


@dataclass(frozen=True)
class LoadedProgram:
    name: str
    _run: Callable[[Mapping[str, Array]], list[Any]]
    # The operators that it does not run on its device.
    on_cpu: tuple[str, ...] = ()

    def __call__(self, feeds: Mapping[str, Array]) -> list[Any]:
        try:
            return self._run(feeds)
        except TimeLimitError:
            raise
        except Exception as error:  # Runtimes have no common base for their errors.
            raise ProgramError(root_cause(error)) from error


def in_onnx_runtime(
    model: Path | bytes, threads: int = 0, *, prepacks: bool = True
) -> LoadedProgram:
    """On the CPU, with optimizations off: they have faults of their own. 0 threads are all."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Between calls, its threads would spin and take the processor from the other side.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_prepacking", str(int(not prepacks)))
    return in_session(ONNX_RUNTIME, model, options, ["CPUExecutionProvider"])[0]


def reseeding(program: LoadedProgram) -> LoadedProgram:
    """Gives each call of a model in ONNX Runtime a seed that is unrelated to the last one.

    Its Dropout counts seeds up, so the first element's draw stays the same for thousands of calls.
    """
    seeds = np.random.default_rng(0)

    def run(feeds: Mapping[str, Array]) -> list[Any]:
        onnxruntime.set_seed(int(seeds.integers(2**31)))
        return program(feeds)

    return replace(program, _run=run)


def in_session(
    name: str, model: Path | bytes, options: Any, providers: list[str] | None
) -> tuple[LoadedProgram, Any]:
    """The program, and ONNX Runtime's session behind it."""
    options.log_severity_level = _FATAL_ONLY
    try:
        loaded = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    except Exception as error:
        # The file is a scratch copy, whose name means nothing to the user.
        raise ProgramError(re.sub(r"Load model from .*? failed:", "", root_cause(error))) from error
    types = [port.type for port in (*loaded.get_inputs(), *loaded.get_outputs())]

    def run(feeds: Mapping[str, Array]) -> list[Any]:
        if any(not kind.startswith("tensor(") or kind == "tensor(string)" for kind in types):
            return list(loaded.run(None, dict(feeds)))
        values = {name: _to_ort(np.asarray(array)) for name, array in feeds.items()}
        return [_from_ort(value) for value in loaded.run_with_ort_values(None, values)]

    return LoadedProgram(name, run), loaded


def required_inputs(model: Path) -> list[str]:
    """In order. A compiler builds the others' defaults in."""
    graph = onnx.load(model, load_external_data=False).graph
    stored = {tensor.name for tensor in graph.initializer}
    return [port.name for port in graph.input if port.name not in stored]


def lacks_a_kernel(error: ProgramError) -> bool:
    """Whether ONNX Runtime's complaint is about itself, and not about the model."""
    return "NOT_IMPLEMENTED" in str(error) or "under development" in str(error)


def _to_ort(array: Array) -> Any:
    """As bytes, since NumPy cannot pass bfloat16, 8-bit floats or packed integers."""
    tensor = ir.tensor(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, int(tensor.dtype))
    if array.size:
        ctypes.memmove(value.data_ptr(), tensor.tobytes(), tensor.nbytes)
    return value


def _from_ort(value: Any) -> Array:
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return from_bytes(value.element_type(), value.shape(), data)


def from_bytes(dtype: int, shape: Iterable[int], data: bytes) -> Array:
    tensor = onnx.TensorProto(data_type=dtype, dims=list(shape), raw_data=data)
    return np.asarray(onnx.numpy_helper.to_array(tensor))


def in_reference_evaluator(model: Path) -> LoadedProgram:
    from onnx_norm.runtimes.evaluator import evaluator  # Slow to import, and seldom needed.

    try:
        loaded = evaluator(onnx.load(model))
    except Exception as error:
        raise ProgramError(root_cause(error)) from error

    def run(feeds: Mapping[str, Array]) -> list[Any]:
        with np.errstate(all="ignore"):
            return list(loaded.run(None, dict(feeds)))

    return LoadedProgram(EVALUATOR, run)


def input_bounds(module: Any) -> dict[str, tuple[float, float]]:
    """The ranges that a module takes for granted."""
    from lowering.mlir.signature import ports

    return {port.name: (port.bounds[0], port.bounds[1]) for port in ports(module)[0] if port.bounds}


def size_bounds(module: Any) -> dict[str, tuple[float, float]]:
    """The range of each size that a placed module takes, by its dimension's name."""
    from lowering.mlir.signature import signature_of

    return {axis.name: (axis.low, axis.high) for axis in signature_of(module).sizes}


def in_engine(lowered: Lowered, engine: str = "jit") -> LoadedProgram:
    """The program supplies the weights that the module takes as arguments."""
    try:
        function = compiled(lowered, engine)
    except LoweringError as error:
        raise ProgramError(str(error)) from error
    stored = {name: tensor.numpy() for name, tensor in lowered.weight_arguments.items()}
    name = "its own machine code" if backend_of(lowered).name == "object" else _ENGINE_NAMES[engine]
    return LoadedProgram(name, lambda feeds: function({**feeds, **stored}))
