"""Compiling a module, and calling the result."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy.typing as npt

from lowering.codegen import calls, constants, heap, linker, llvm, pipeline, processors
from lowering.codegen.aligned import ALIGNMENT, aligned_bytes, is_ours
from lowering.codegen.arguments import Allocator, PlacedArguments
from lowering.codegen.machine import Machine
from lowering.codegen.object_file import ObjectFile
from lowering.codegen.options import CodegenOptions
from lowering.common.dtypes import Array
from lowering.common.errors import RunError
from lowering.common.maps import release_pages_of
from lowering.common.ports import Port, Signature
from lowering.mlir import walk
from lowering.mlir.bindings import Module, mlir

_COPIED_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class Executable:
    """A module's function as machine code. Any number of threads may call it at once."""

    entry: str
    signature: Signature
    # What the function's results from 1 on mean.
    failures: Sequence[str]
    # An object file, or code that was compiled straight into this process.
    _code: ObjectFile | linker.Function = field(repr=False)
    # What the object file of a module that is not placed refers to, by symbol.
    weights: Mapping[str, Array] = field(default_factory=dict, repr=False)

    def object_code(self) -> bytes:
        return bytes(self.object_file())

    def object_file(self) -> ObjectFile:
        """The file whose very code a call runs."""
        if not isinstance(self._code, ObjectFile):
            raise RunError("only optimized code has an object file")
        return self._code

    def __call__(
        self, feeds: Mapping[str, npt.ArrayLike], allocate: Allocator = aligned_bytes
    ) -> list[Array]:
        """`allocate` provides the outputs and the arenas of a placed module."""
        inputs = [port.accept(feeds) for port in self.signature.inputs]
        ports, arenas = self.signature.outputs, self.signature.arenas
        if not arenas:
            descriptors = calls.Descriptors(inputs, ports)
            with heap.of_one_call(heap.Head(), heap.free):
                calls.invoke(self._function, descriptors.pointers(), self.failures)
                return descriptors.results()
        placed = PlacedArguments(self.signature, inputs, allocate)
        calls.invoke(self._function, placed.pointers(), self.failures)
        return placed.results()

    @functools.cached_property
    def _function(self) -> linker.Function:
        """An object file is loaded only once it is called: most are just written."""
        if not isinstance(self._code, ObjectFile):
            return self._code
        symbols = {name: array.ctypes.data for name, array in self.weights.items()}
        count = self.signature.argument_count
        return linker.load_object(self.object_code(), self.entry, count, symbols)


def compile(module: Module, options: CodegenOptions) -> Executable:
    """Run the stages that are left on a copy of `module`, and generate machine code."""
    code: ObjectFile | linker.Function
    apart: dict[str, Array] = {}
    try:
        unit = pipeline.run(_copy(module), options)
        if options.optimize:
            text, weights = constants.as_llvm_ir(unit.module, options.resources)
            inside = weights if unit.signature.arenas else {}
            machine = options.machine or processors.host()
            _check_address_space(machine, unit.signature, inside)
            code = llvm.object_code(text, inside, machine, options.entry)
            apart = {name: _own(x) for name, x in weights.items() if name not in inside}
        else:
            code = llvm.jit(unit.module, unit.heavy_kernels)
    except (mlir.MLIRError, RuntimeError) as error:
        raise RunError(f"LLVM cannot compile the module: {error}") from error
    return Executable(options.entry, unit.signature, unit.failures, code, apart)


def _check_address_space(
    machine: Machine, signature: Signature, weights: Mapping[str, Array]
) -> None:
    """Offsets are signed, so only half of it is of use."""
    ports = sum(map(_bytes_of, [*signature.inputs, *signature.outputs]))
    arenas, stored = sum(a.size for a in signature.arenas), sum(map(len, weights.values()))
    if ports + arenas + stored >= (most := 2 ** (machine.pointer_bits - 1)):
        raise RunError(
            f"the model is too large for the {machine.pointer_bits}-bit addresses of "
            f"{machine.triple}: {stored:,} bytes of weights, {arenas:,} of arenas and {ports:,} of "
            f"inputs and outputs must together be under {most:,}"
        )


def _bytes_of(port: Port) -> int:
    return math.prod(port.greatest_shape) * port.numpy.itemsize


def _own(weight: Array) -> Array:
    """Copies a weight that a file or the caller could change. One that we packed is ours."""
    if is_ours(weight):
        return weight
    copy = aligned_bytes(weight.size, ALIGNMENT)
    for start in range(0, weight.size, _COPIED_AT_ONCE):
        copy[start:][:_COPIED_AT_ONCE] = weight[start:][:_COPIED_AT_ONCE]
        release_pages_of(weight)
    return copy


def _copy(source: Module) -> Module:
    """In the same context, which shares the weights. A new one also takes 10 ms to start."""
    module = mlir.Module.create(source.operation.location)
    for op in walk.operations(source.body):
        op.clone(ip=mlir.InsertionPoint(module.body))
    return module
