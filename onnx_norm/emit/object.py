"""A placed module that is saved as an object file, with a C header beside it."""

from __future__ import annotations

from pathlib import Path

from lowering.codegen import header, names
from lowering.codegen.builder import FlatWeightsBuilder
from lowering.codegen.program import Program
from lowering.codegen.runner import Native
from lowering.common.errors import RunError
from lowering.engines.jit import Jit
from lowering.mlir.signature import Compiled, arenas, ports
from onnx_norm.emit.memref import MemrefBackend
from onnx_norm.errors import InputError
from onnx_norm.files import atomic
from onnx_norm.files import names as files
from onnx_norm.options import EmitOptions


class ObjectBackend(MemrefBackend):
    name = "object"
    binary_suffix = ".o"
    _builder = FlatWeightsBuilder

    @classmethod
    def check(cls, options: EmitOptions) -> None:
        super().check(options)
        if options.entry is not None and names.is_taken(options.entry):
            raise InputError(f"--entry: C already has a use for '{options.entry}'. Choose another.")

    def save(self, path: Path, *, generic: bool) -> None:
        header_path = files.header_beside(path)
        function = self.options.entry or names.function_name(path.stem)
        _refuse_foreign_header(header_path)
        try:
            program = Program(self.module, function)
        except RunError as error:
            raise InputError(str(error)) from error
        text = header.header(function, *ports(self.module), arenas(self.module), program.failures)
        with atomic.together():
            with atomic.replacing(path) as file:
                program.write(file)
            with atomic.replacing(header_path) as file:
                file.write(text.encode())
        files.warn_if_misnamed(path, files.OBJECT, self.report)

    def load(self, engine: str) -> Compiled:
        return Native(self.module, Jit)


def _refuse_foreign_header(path: Path) -> None:
    """The user named only the object file, and may have a header of their own by this name."""
    with atomic.writing(path):
        if path.is_file() and not header.BANNER.encode().startswith(path.read_bytes()[:24]):
            raise InputError(
                f"cannot write {path}: it is not a header that onnx_norm wrote. "
                "Move it, or give the object file another name."
            )
