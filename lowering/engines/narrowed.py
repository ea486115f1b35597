"""ONNX's types around code that takes and gives narrower ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from lowering.common.ports import Compiled, Port

if TYPE_CHECKING:
    from lowering.common.dtypes import Array


class Narrowed:
    """See `Compiled`. Inputs are checked against their ranges, and outputs are widened."""

    def __init__(self, inputs: list[Port], outputs: list[Port], inner: Compiled) -> None:
        self.inputs, self.outputs, self.inner = inputs, outputs, inner

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        pairs = zip(self.inputs, self.inner.inputs, strict=True)
        with np.errstate(over="ignore"):
            narrow = {port.name: port.accept(feeds).astype(own.numpy) for port, own in pairs}
        results = self.inner(narrow)
        return [y.astype(port.numpy) for y, port in zip(results, self.outputs, strict=True)]
