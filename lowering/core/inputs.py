"""The named dimensions of a model's inputs."""

from __future__ import annotations

import onnx_ir as ir

from lowering.core import sizes
from lowering.core.builder import Builder
from lowering.core.sizes import Dim, Shape


class NamedDimensions:
    """Binds each name to the size of the first input that has it."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._sizes: dict[str, Dim] = {}

    def bind(self, value: ir.Value, measured: Shape) -> Shape:
        """Returns the input's shape with each name's size, which `measured` must agree with."""
        shape = list(measured)
        for axis, dim in enumerate(value.shape or ()):
            if isinstance(dim, ir.SymbolicDim) and (name := dim.value or "").isidentifier():
                shape[axis] = self._sizes.setdefault(name, measured[axis])
                agrees = sizes.equal(measured[axis], shape[axis])
                self._builder.require(agrees, f"inputs disagree on '{name}'")
        return tuple(shape)
