"""Kernels for this machine, which run in this process on all its cores."""

from __future__ import annotations

import onnx_ir as ir

from lowering.codegen import llvm
from lowering.codegen.kernels import rules
from lowering.codegen.kernels.builder import KernelBuilder
from lowering.common.ports import Compiled
from lowering.driver import lower
from lowering.engines.native import Native
from lowering.mlir.bindings import Module
from onnx_norm.emit.backend import Backend


class NativeBackend(Backend):
    name = "native"
    rules = rules.RULES
    engines = ("native",)
    static_shapes = False
    data_dependent_shapes = True

    @classmethod
    def keeps(cls, node: ir.Node) -> bool:
        return super().keeps(node) and rules.takes(node)

    def emit(self) -> Module:
        return lower(self.model, KernelBuilder(self.weights, llvm.host()), self.rules)

    def load(self, engine: str) -> Compiled:
        return Native(self.module, self.weights.resources)
