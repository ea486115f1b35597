"""Running a TOSA module, by way of upstream's lowering to linalg, with ONNX's types outside."""

from __future__ import annotations

from collections.abc import Callable

from lowering.common.errors import RunError
from lowering.common.ports import Compiled, Port
from lowering.engines.narrowed import Narrowed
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


class Tosa(Narrowed):
    def __init__(self, module: Module, compile_linalg: Callable[[Module], Compiled]) -> None:
        inputs, outputs = ports(module)
        with mlir.Context():
            lowered = mlir.Module.parse(as_bytecode(module))
            for name in (TOSA_ATTRIBUTE, "tosa.target_env"):
                if name in lowered.operation.attributes:
                    del lowered.operation.attributes[name]
            attributes = main_function(lowered).attributes
            attributes["arg_attrs"] = _as_stored(inputs)
            attributes["res_attrs"] = _as_stored(outputs)
            to_scf(main_function(lowered).regions[0].blocks[0])
            try:
                run_passes(lowered, _TO_LINALG)
            except mlir.MLIRError as error:
                raise RunError(f"upstream cannot lower the module to linalg: {error}") from error
        super().__init__(inputs, outputs, compile_linalg(lowered))


def _as_stored(side: list[Port]) -> object:
    def entry(port: Port) -> object:
        texts = {NAME_ATTRIBUTE: port.name, TYPE_ATTRIBUTE: storage(port.dtype).name}
        return mlir.DictAttr.get({key: mlir.StringAttr.get(text) for key, text in texts.items()})

    return mlir.ArrayAttr.get([*map(entry, side)])
