"""Compiling a module, and calling the result."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from lowering.codegen import abi, heap, llvm, pipeline
from lowering.codegen.options import CodegenOptions
from lowering.common.dtypes import Array
from lowering.common.errors import RunError
from lowering.mlir import walk
from lowering.mlir.bindings import Module, mlir
from lowering.mlir.signature import Port, Signature

# Gives that many bytes, with that alignment.
Allocator = Callable[[int, int], Array]


def aligned_bytes(count: int, alignment: int) -> Array:
    spare = np.empty(count + alignment, np.uint8)
    return spare[-spare.ctypes.data % alignment :][:count]


@dataclass(frozen=True)
class Executable:
    """A module's function as machine code. Any number of threads may call it at once."""

    entry: str
    signature: Signature
    # What the function's results from 1 on mean.
    failures: Sequence[str]
    # An object file, or code that was compiled straight into this process.
    _code: bytes | llvm.Function = field(repr=False)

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
            results = [*map(abi.room_for_descriptor, ports)]
            with heap.of_one_call():
                self._invoke([*map(abi.descriptor_of, inputs), *results])
                return [*map(abi.result_in, results, ports)]
        outputs = [_room_for(port, allocate) for port in ports]
        self._invoke([*inputs, *outputs, *(allocate(a.size, a.alignment) for a in arenas)])
        return [port.from_memory(y) for port, y in zip(ports, outputs, strict=True)]

    def _invoke(self, arguments: Sequence[Array]) -> None:
        self._function([array.ctypes.data for array in arguments], code := ctypes.c_int32())
        if code.value:
            raise RunError(self.failures[code.value - 1])

    @functools.cached_property
    def _function(self) -> llvm.Function:
        """An object file is loaded only once it is called: most are just written."""
        if not isinstance(self._code, bytes):
            return self._code
        inputs, outputs, arenas = self.signature
        try:
            return llvm.load_object(self._code, self.entry, len([*inputs, *outputs, *arenas]))
        except RuntimeError as error:
            raise RunError(f"LLVM cannot load the object file: {error}") from error


def compile(module: Module, options: CodegenOptions) -> Executable:
    """Run the stages that are left on a copy of `module`, and generate machine code."""
    code: bytes | llvm.Function
    try:
        unit = pipeline.run(_copy(module), options)
        if options.optimize:
            code = llvm.object_code(unit.module, options.machine or llvm.host(), options.entry)
        else:
            code = llvm.jit(unit.module, unit.heavy_kernels)
    except (mlir.MLIRError, RuntimeError) as error:
        raise RunError(f"LLVM cannot compile the module: {error}") from error
    return Executable(options.entry, unit.signature, unit.failures, code)


def _copy(source: Module) -> Module:
    """In the same context, which shares the weights. A new one also takes 10 ms to start."""
    module = mlir.Module.create(source.operation.location)
    for op in walk.operations(source.body):
        op.clone(ip=mlir.InsertionPoint(module.body))
    return module


def _room_for(port: Port, allocate: Allocator) -> Array:
    dtype, shape = port.dtype.numpy(), [size or 0 for size in port.shape]
    return allocate(math.prod(shape) * dtype.itemsize, dtype.itemsize).view(dtype).reshape(shape)
