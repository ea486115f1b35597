"""Upstream's linalg on tensors, for other compilers."""

from __future__ import annotations

from lowering.driver import lower
from lowering.linalg.channels_last import ChannelsLastBuilder
from lowering.mlir.bindings import Module
from onnx_norm.emit.backend import Backend


class LinalgBackend(Backend):
    name = "linalg"
    static_shapes = False
    needs_mlir_21 = False

    def emit(self) -> Module:
        return lower(self.model, ChannelsLastBuilder(self.weights), self.rules)
