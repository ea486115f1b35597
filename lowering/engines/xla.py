"""Running a StableHLO module in XLA's CPU client."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from lowering.common.dtypes import LOW_PRECISION, Array
from lowering.common.errors import RunError
from lowering.common.ports import Port
from lowering.engines import subnormals
from lowering.mlir.bindings import Module
from lowering.mlir.output import as_bytecode
from lowering.mlir.signature import ports
from lowering.stablehlo.dialect import portable_artifact
from lowering.stablehlo.refinement import Shapes, SizeChecks, refined

# How many sets of shapes stay compiled. Each holds its own copy of the module's weights.
KEPT_EXECUTABLES = 8


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, ("jax", "jaxlib")))


class Xla:
    """See `Compiled`. XLA has its default options, as it has for a user.

    It compiles only static shapes, so a dynamic module is compiled for the shapes of each call.
    """

    def __init__(self, module: Module) -> None:
        if not is_installed():
            raise RunError(
                "XLA is not installed. Install onnx_norm with its extra 'xla' or 'iree'."
            )
        self._jax = jax = importlib.import_module("jax")
        self.inputs, self.outputs = ports(module)
        self._device = jax.devices("cpu")[0]
        self._check_sizes = SizeChecks(module)
        self._executable_for = _executables(module, self.inputs, self._device)

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        arrays = [port.accept(feeds) for port in self.inputs]
        self._check_sizes([array.shape for array in arrays])
        return subnormals.run_checked(self._run, self.inputs, self.outputs, arrays)

    def _run(self, arrays: Sequence[Array]) -> list[Array]:
        stored = [*map(_as_stored, self.inputs, arrays)]
        executable = self._executable_for(tuple(array.shape for array in arrays))
        with self._jax.enable_x64(True):  # Otherwise JAX cuts int64 and double on the way in.
            results = executable.execute(self._jax.device_put(stored, self._device))
        pairs = zip(self.outputs, results, strict=True)
        return [port.from_memory(np.array(y)) for port, y in pairs]


def _executables(module: Module, inputs: Sequence[Port], device: Any) -> Callable[[Shapes], Any]:
    """Returns a function that gives the executable for the arguments' shapes."""
    if not any(None in port.shape for port in inputs):
        only = _compiled(module, device)
        return lambda _: only
    source = as_bytecode(module)
    remembered = functools.lru_cache(KEPT_EXECUTABLES)
    return remembered(lambda shapes: _compiled(refined(source, shapes), device))


def _compiled(module: Module, device: Any) -> Any:
    artifact = portable_artifact(module, entry="main")  # XLA takes no other name.
    try:
        return device.client.compile_and_load(artifact, [device])
    except importlib.import_module("jax").errors.JaxRuntimeError as error:
        raise RunError(f"XLA cannot compile the module: {str(error).splitlines()[0]}") from None


def _as_stored(port: Port, array: Array) -> Array:
    return array.view(np.int8) if port.dtype in LOW_PRECISION else array
