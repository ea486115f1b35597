"""Running a StableHLO module in XLA's CPU client."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt

from lowering.common.dtypes import LOW_PRECISION, Array
from lowering.common.errors import RunError
from lowering.engines import subnormals
from lowering.mlir.bindings import Module
from lowering.mlir.signature import Port, ports
from lowering.stablehlo.dialect import portable_artifact


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, ("jax", "jaxlib")))


class Xla:
    """See `Compiled`. XLA has its default options, as it has for a user."""

    def __init__(self, module: Module) -> None:
        if not is_installed():
            raise RunError(
                "XLA is not installed. Install onnx_norm with its extra 'xla' or 'iree'."
            )
        self._jax = jax = importlib.import_module("jax")
        self.inputs, self.outputs = ports(module)
        self._device = jax.devices("cpu")[0]
        artifact = portable_artifact(module, entry="main")  # XLA takes no other name.
        try:
            self._executable = self._device.client.compile_and_load(artifact, [self._device])
        except jax.errors.JaxRuntimeError as error:
            raise RunError(f"XLA cannot compile the module: {str(error).splitlines()[0]}") from None

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        arrays = [port.accept(feeds) for port in self.inputs]
        return subnormals.run_checked(self._run, self.inputs, self.outputs, arrays)

    def _run(self, arrays: Sequence[Array]) -> list[Array]:
        stored = [*map(_as_stored, self.inputs, arrays)]
        with self._jax.enable_x64(True):  # Otherwise JAX cuts int64 and double on the way in.
            results = self._executable.execute(self._jax.device_put(stored, self._device))
        pairs = zip(self.outputs, results, strict=True)
        return [port.from_memory(np.array(y)) for port, y in pairs]


def _as_stored(port: Port, array: Array) -> Array:
    return array.view(np.int8) if port.dtype in LOW_PRECISION else array
