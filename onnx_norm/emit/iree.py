"""Upstream's linalg, compiled by IREE for this machine."""

from __future__ import annotations

from lowering.driver import lower
from lowering.engines import iree
from lowering.engines.image import Image
from lowering.linalg.builder import LinalgBuilder
from lowering.mlir.bindings import Module
from onnx_norm.emit.stored import StoredBackend


class IreeBackend(StoredBackend):
    name = "iree"
    engines = ("iree",)

    def emit(self) -> Module:
        return lower(self.model, LinalgBuilder(self.weights, channels_last=True), self.rules)

    def image(self) -> Image:
        return iree.compiled(self.module)
