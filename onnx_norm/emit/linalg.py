"""Upstream's linalg on tensors, for other compilers."""

from __future__ import annotations

from lowering.driver import lower
from lowering.linalg.builder import LinalgBuilder
from lowering.mlir.bindings import Module
from onnx_norm.emit.backend import Backend


class LinalgBackend(Backend):
    name = "linalg"
    static_shapes = False
    data_dependent_shapes = True
    needs_mlir_21 = False

    def emit(self) -> Module:
        builder = LinalgBuilder(self.weights, channels_last=True)
        module = lower(self.model, builder, self.rules)
        self.warn_of_iree_flags(module)
        return module
