"""The builder of a module that will be compiled here."""

from __future__ import annotations

import onnx_ir as ir

from lowering.core.tensor import Tensor
from lowering.core.weights import MIN_RESOURCE_BYTES
from lowering.memory.marks import MarkingBuilder


class FlatWeightsBuilder(MarkingBuilder):
    """LLVM makes a constant of each row of an array: for ResNet-50, minutes and gigabytes."""

    def stored(self, tensor: ir.TensorProtocol) -> Tensor:
        weights = self._emitter.weights
        self.check_type(tensor.dtype)
        if tensor.nbytes < MIN_RESOURCE_BYTES or weights.stays_outside(tensor):
            return super().stored(tensor)
        flat = ir.Tensor(weights.elements(tensor).reshape(-1), tensor.dtype, name=tensor.name)
        return super().stored(flat).reshape(tensor.shape.numpy())
