"""What is left of a model's limits on folding and unrolling."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from lowering.common.errors import Unsupported
from lowering.core import folding, limits


class Budget:
    def __init__(self) -> None:
        self.steps = limits.MAX_UNROLLED_STEPS
        self._foldable = limits.MAX_FOLDED_ELEMENTS
        self._storable = limits.MAX_STORED_ELEMENTS
        self._weights: dict[int, ir.TensorProtocol] = {}
        self._is_unrolling = False

    def add_weight(self, tensor: ir.TensorProtocol) -> None:
        if id(tensor) not in self._weights:
            self._weights[id(tensor)] = tensor  # Holding the tensor keeps its id its own.
            self._foldable += limits.FOLDED_PER_WEIGHT * tensor.size
            self._storable += limits.STORED_PER_WEIGHT * tensor.size

    def try_fold(self, elements: int) -> bool:
        """Spend this many, if they are left. A few are always free, as shapes need them."""
        if elements <= folding.MAX_ELEMENTS:
            return True
        if elements > self._foldable:
            return False
        self._foldable -= elements
        return True

    def store(self, elements: int) -> None:
        if elements > max(self._storable, folding.MAX_ELEMENTS):
            limit = f"{limits.MAX_STORED_ELEMENTS:,} elements"
            raise Unsupported(
                f"the constants that the model computes are over the limit of {limit}"
            )
        self._storable -= elements

    @contextlib.contextmanager
    def unrolling(self) -> Iterator[None]:
        """Steps count only in here. The rest grow no faster than the model."""
        outer, self._is_unrolling = self._is_unrolling, True
        try:
            self.step()
            yield
        finally:
            self._is_unrolling = outer

    def step(self, count: int = 1) -> None:
        if self._is_unrolling:
            self.steps -= count
