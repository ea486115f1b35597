"""Running a TOSA module, by way of upstream's lowering to linalg, with ONNX's types outside."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import numpy.typing as npt

from lowering.common.dtypes import Array
from lowering.common.errors import RunError
from lowering.common.ports import Compiled, Port
from lowering.engines.tosa_control import to_scf
from lowering.mlir.bindings import Module, mlir, run_passes
from lowering.mlir.module import NAME_ATTRIBUTE, TYPE_ATTRIBUTE, main_function
from lowering.mlir.output import as_bytecode
from lowering.mlir.signature import ports
from lowering.tosa.emitter import storage
from lowering.tosa.validation import TOSA_ATTRIBUTE

_TO_LINALG = (
    "func.func(tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg,"
    "tosa-to-arith{include-apply-rescale},tosa-to-tensor,canonicalize)",
)


class Tosa:
    """See `Compiled`. Inputs are checked against their ranges, and outputs are widened."""

    def __init__(self, module: Module, compile_linalg: Callable[[Module], Compiled]) -> None:
        self.inputs, self.outputs = ports(module)
        with mlir.Context():
            lowered = mlir.Module.parse(as_bytecode(module))
            for name in (TOSA_ATTRIBUTE, "tosa.target_env"):
                if name in lowered.operation.attributes:
                    del lowered.operation.attributes[name]
            attributes = main_function(lowered).attributes
            attributes["arg_attrs"] = _as_stored(self.inputs)
            attributes["res_attrs"] = _as_stored(self.outputs)
            to_scf(main_function(lowered).regions[0].blocks[0])
            try:
                run_passes(lowered, _TO_LINALG)
            except mlir.MLIRError as error:
                raise RunError(f"upstream cannot lower the module to linalg: {error}") from error
        self._compiled = compile_linalg(lowered)

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        results = self._compiled({port.name: narrowed(port, feeds) for port in self.inputs})
        return [y.astype(port.dtype.numpy()) for y, port in zip(results, self.outputs, strict=True)]


def narrowed(port: Port, feeds: Mapping[str, npt.ArrayLike]) -> Array:
    """The port's array, checked, in the type that the module takes."""
    with np.errstate(over="ignore"):
        return port.accept(feeds).astype(storage(port.dtype).numpy())


def _as_stored(side: list[Port]) -> object:
    def entry(port: Port) -> object:
        texts = {NAME_ATTRIBUTE: port.name, TYPE_ATTRIBUTE: storage(port.dtype).name}
        return mlir.DictAttr.get({key: mlir.StringAttr.get(text) for key, text in texts.items()})

    return mlir.ArrayAttr.get([*map(entry, side)])
