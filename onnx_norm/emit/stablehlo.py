"""StableHLO, for XLA and IREE."""

from __future__ import annotations

from typing import BinaryIO

from lowering.driver import lower
from lowering.mlir.bindings import Module
from lowering.stablehlo.builder import StableHloBuilder
from lowering.stablehlo.dialect import portable_artifact
from lowering.stablehlo.rules import RULES
from onnx_norm.emit.backend import Backend
from onnx_norm.report import Code, Warning


class StableHloBackend(Backend):
    name = "stablehlo"
    rules = RULES
    engines = ("xla", "iree")
    static_shapes = False

    def emit(self) -> Module:
        module = lower(self.model, builder := StableHloBuilder(self.weights), self.rules)
        self.warn_of_unchecked(self.name, builder.unchecked())
        self.warn_of_iree_flags(module)
        if builder.checks_sizes():
            reason = "iree-compile drops the module's checks on its inputs' sizes; JAX keeps them"
            remedy = "In a runtime of your own on IREE, pass only sizes that ONNX Runtime takes."
            self.report.warnings.append(Warning(code=Code.UNCHECKED, reason=reason, remedy=remedy))
        return module

    def write_bytecode(self, file: BinaryIO) -> None:
        file.write(portable_artifact(self.module))
