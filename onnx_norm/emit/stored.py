"""What the back ends that write a stored model have in common."""

from __future__ import annotations

import abc
from pathlib import Path

from lowering.common.errors import RunError
from lowering.common.ports import Compiled
from lowering.engines import loader
from lowering.engines.image import Image
from onnx_norm import progress
from onnx_norm.emit.backend import Backend
from onnx_norm.errors import InputError
from onnx_norm.files import names, stored


class StoredBackend(Backend):
    static_shapes = False
    data_dependent_shapes = True
    binary_suffix = ".compiled"
    _saved: Path | None = None

    @abc.abstractmethod
    def image(self) -> Image:
        """Compiles the module, or raises `RunError`."""

    def save(self, path: Path, *, generic: bool) -> None:
        if self.options.weights == "arguments":
            raise InputError("a stored model holds its weights. Leave out --weights arguments.")
        try:
            with progress.step("compiling"):
                image = self.image()
        except RunError as error:
            raise InputError(str(error)) from error
        stored.write(path, stored.Names.of(self.model.graph), {frozenset(): image})
        self._saved = path.absolute()
        names.warn_if_misnamed(path, names.STORED, self.report)

    def load(self, engine: str) -> Compiled:
        """Runs the very file that was last saved, if it is still there."""
        if self._saved is None or not self._saved.is_file():
            return loader.loaded(self.image())
        _, variants = stored.read(self._saved)
        return loader.loaded(variants[frozenset()])
