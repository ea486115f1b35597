"""The dimensions of a model's inputs."""

from __future__ import annotations

import onnx_ir as ir

from lowering.core.builder import Builder
from lowering.core.sizes import Shape


class NamedDimensions:
    """As in ONNX Runtime, inputs that share a dimension's name need not share its size."""

    def __init__(self, builder: Builder) -> None:
        pass

    def bind(self, value: ir.Value, measured: Shape) -> Shape:
        return measured
