"""StableHLO, for XLA and IREE."""

from __future__ import annotations

from typing import BinaryIO

from lowering.driver import lower
from lowering.mlir.bindings import Module
from lowering.stablehlo.builder import StableHloBuilder
from lowering.stablehlo.dialect import portable_artifact
from lowering.stablehlo.rules import RULES
from onnx_norm.emit.backend import Backend


class StableHloBackend(Backend):
    name = "stablehlo"
    rules = RULES
    engines = ("xla", "iree")

    def emit(self) -> Module:
        module = lower(self.model, builder := StableHloBuilder(self.weights), self.rules)
        self.warn_of_unchecked(self.name, builder.unchecked())
        return module

    def write_bytecode(self, file: BinaryIO) -> None:
        file.write(portable_artifact(self.module))
