"""Kernels for this machine, which run in this process on all its cores."""

from __future__ import annotations

import onnx_ir as ir

from lowering.codegen import processors
from lowering.codegen.kernels import rules
from lowering.codegen.kernels.builder import KernelBuilder
from lowering.common.ports import Compiled
from lowering.driver import lower
from lowering.engines import native
from lowering.engines.image import Image
from lowering.mlir.bindings import Module
from onnx_norm.emit.machine import machine_of
from onnx_norm.emit.stored import StoredBackend
from onnx_norm.errors import InputError
from onnx_norm.options import EmitOptions


class NativeBackend(StoredBackend):
    name = "native"
    rules = rules.RULES
    engines = ("native",)
    packs_weights = True

    @classmethod
    def keeps(cls, node: ir.Node) -> bool:
        return super().keeps(node) and rules.takes(node)

    @classmethod
    def check(cls, options: EmitOptions) -> None:
        super().check(options)
        machine = machine_of(options)
        if machine.is_freestanding or machine.pointer_bits < 64:
            raise InputError(
                f"the native engine needs 64-bit Python, which {machine.triple} lacks. "
                "Use --emit object."
            )

    def emit(self) -> Module:
        return lower(self.model, KernelBuilder(self.weights, machine_of(self.options)), self.rules)

    def image(self) -> Image:
        return native.compiled(self.module, self.weights.resources, machine_of(self.options))

    def load(self, engine: str) -> Compiled:
        processors.require_runnable(machine_of(self.options))  # Before it compiles.
        return super().load(engine)
