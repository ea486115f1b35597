"""A placed module that is saved as an object file, with a C header beside it."""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir

from lowering.codegen import header, names, processors
from lowering.codegen.executable import Executable, compile
from lowering.codegen.kernels import rules
from lowering.codegen.kernels.builder import KernelBuilder
from lowering.codegen.options import CodegenOptions
from lowering.common.errors import RunError
from lowering.common.ports import Compiled
from lowering.engines.placed import Placed
from lowering.memory.description import Memory
from lowering.memory.plan import DoesNotFit, Plan
from lowering.mlir.bindings import Module
from onnx_norm import progress
from onnx_norm.emit.machine import machine_of
from onnx_norm.emit.memref import MemrefBackend
from onnx_norm.emit.native import NativeBackend
from onnx_norm.errors import InputError
from onnx_norm.files import atomic
from onnx_norm.files import names as files
from onnx_norm.options import EmitOptions
from onnx_norm.passes.repair.strings.index import names_of_ports


class ObjectBackend(MemrefBackend):
    name = "object"
    rules = rules.RULES
    packs_weights = True
    binary_suffix = ".o"
    _saved: Executable | None = None

    @classmethod
    def keeps(cls, node: ir.Node) -> bool:
        return NativeBackend.keeps(node)

    @classmethod
    def check(cls, options: EmitOptions) -> None:
        super().check(options)
        machine_of(options)
        if options.entry is not None and names.is_taken(options.entry):
            raise InputError(f"--entry: C already has a use for '{options.entry}'. Choose another.")

    def save(self, path: Path, *, generic: bool) -> None:
        header_path = files.header_beside(path)
        function = self.options.entry or names.function_name(path.stem)
        _refuse_foreign_header(header_path)
        try:
            with progress.step("compiling"):
                executable = compile(self.module, self._options(function))
        except RunError as error:
            raise InputError(str(error)) from error
        strings = names_of_ports(self.model.graph)
        strings |= {port.name: port.names for port in self.report.vocabularies}
        with atomic.together():
            with atomic.replacing(path) as file:
                executable.object_file().write(file)
            with atomic.replacing(header_path) as file:
                file.write(header.text(executable, machine_of(self.options), strings).encode())
        self._saved = executable
        files.warn_if_misnamed(path, files.OBJECT, self.report)

    def load(self, engine: str) -> Compiled:
        """Runs the very code that was last saved, if any was."""
        processors.require_runnable(machine_of(self.options))
        return Placed([self._saved or compile(self.module, self._options("model"))])

    def _options(self, function: str) -> CodegenOptions:
        machine, resources = machine_of(self.options), self.weights.resources
        return CodegenOptions(optimize=True, machine=machine, entry=function, resources=resources)

    def _fitted(self, memory: Memory) -> tuple[Module, Plan]:
        """With pins, or with no room for the faster layout, the buffers are those of memref."""
        if not memory.operators and not memory.values:
            try:
                builder = KernelBuilder(self.weights, machine_of(self.options), self._marks(memory))
                return self._placed(memory, builder, {})
            except DoesNotFit:
                self.weights.restart()
        return super()._fitted(memory)


def _refuse_foreign_header(path: Path) -> None:
    """The user named only the object file, and may have a header of their own by this name."""
    with atomic.writing(path):
        if path.is_file() and not header.BANNER.encode().startswith(path.read_bytes()[:24]):
            raise InputError(
                f"cannot write {path}: it is not a header that onnx_norm wrote. "
                "Move it, or give the object file another name."
            )
