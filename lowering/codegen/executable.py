"""Compiling a module, and calling the result."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy.typing as npt

from lowering.codegen import calls, constants, heap, linker, llvm, pipeline, processors
from lowering.codegen.aligned import ALIGNMENT, aligned_bytes, is_ours
from lowering.codegen.options import CodegenOptions
from lowering.common.dtypes import Array
from lowering.common.errors import RunError
from lowering.common.maps import release_pages_of
from lowering.common.ports import Port, Signature
from lowering.mlir import walk
from lowering.mlir.bindings import Module, mlir

_COPIED_AT_ONCE = 1 << 24
# Gives that many bytes, with that alignment.
Allocator = Callable[[int, int], Array]


@dataclass(frozen=True)
class Executable:
    """A module's function as machine code. Any number of threads may call it at once."""

    entry: str
    signature: Signature
    # What the function's results from 1 on mean.
    failures: Sequence[str]
    # An object file, or code that was compiled straight into this process.
    _code: bytes | linker.Function = field(repr=False)
    # What the object file of a module that is not placed refers to, by symbol.
    weights: Mapping[str, Array] = field(default_factory=dict, repr=False)

    def object_code(self) -> bytes:
        """The file whose very code a call runs."""
        if not isinstance(self._code, bytes):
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
        outputs = [_room_for(port, allocate) for port in ports]
        arguments = [*inputs, *outputs, *(allocate(a.size, a.alignment) for a in arenas)]
        calls.invoke(self._function, [array.ctypes.data for array in arguments], self.failures)
        return [port.from_memory(y) for port, y in zip(ports, outputs, strict=True)]

    def linked(self, symbols: Mapping[str, int]) -> linker.Function:
        """Loads the object file into this process, with the addresses of what else it calls."""
        inputs, outputs, arenas = self.signature
        count = len([*inputs, *outputs, *arenas])
        symbols = {**symbols, **{name: array.ctypes.data for name, array in self.weights.items()}}
        function = linker.load_object(self.object_code(), self.entry, count, symbols)
        return linker.Function(function.address, (function, self.weights))

    @functools.cached_property
    def _function(self) -> linker.Function:
        """An object file is loaded only once it is called: most are just written."""
        return self.linked({}) if isinstance(self._code, bytes) else self._code


def compile(module: Module, options: CodegenOptions) -> Executable:
    """Run the stages that are left on a copy of `module`, and generate machine code."""
    code: bytes | linker.Function
    apart: dict[str, Array] = {}
    try:
        unit = pipeline.run(_copy(module), options)
        if options.optimize:
            text, weights = constants.as_llvm_ir(unit.module, options.resources)
            inside = weights if unit.signature.arenas else {}
            code = llvm.object_code(
                text, inside, options.machine or processors.host(), options.entry
            )
            apart = {name: _own(x) for name, x in weights.items() if name not in inside}
        else:
            code = llvm.jit(unit.module, unit.heavy_kernels)
    except (mlir.MLIRError, RuntimeError) as error:
        raise RunError(f"LLVM cannot compile the module: {error}") from error
    return Executable(options.entry, unit.signature, unit.failures, code, apart)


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


def _room_for(port: Port, allocate: Allocator) -> Array:
    dtype, shape = port.dtype.numpy(), [size or 0 for size in port.shape]
    return allocate(math.prod(shape) * dtype.itemsize, dtype.itemsize).view(dtype).reshape(shape)
