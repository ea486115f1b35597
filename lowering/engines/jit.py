"""Running a linalg module in this process, compiled quickly rather than well."""

from __future__ import annotations

from collections.abc import Mapping

import numpy.typing as npt

from lowering.codegen.executable import compile
from lowering.codegen.options import CodegenOptions
from lowering.common.dtypes import Array
from lowering.mlir.bindings import Module


class Jit:
    """See `Compiled`."""

    def __init__(self, module: Module) -> None:
        self._executable = compile(module, CodegenOptions())
        self.inputs, self.outputs, _ = self._executable.signature

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        return self._executable(feeds)
