"""Running a module in upstream's ExecutionEngine."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import numpy.typing as npt

from lowering.codegen.to_llvm import REPORT_FAILURE, to_llvm
from lowering.common.dtypes import Array
from lowering.common.errors import RunError
from lowering.mlir.bindings import Module, load, mlir
from lowering.mlir.signature import Port, ports

# A ranked memref is two pointers, an offset, then sizes and strides: all 64-bit words.
_HEADER_WORDS = 3
_STACK_BYTES = 255 << 20  # The most that Windows gives a thread.

_free = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).free
_free.argtypes, _free.restype = [ctypes.c_void_p], None


class Jit:
    """See `Compiled`."""

    def __init__(self, module: Module) -> None:
        self.inputs, self.outputs = ports(module)
        self._state = threading.local()
        self._on_failure = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(self._record_failure)
        try:
            main, kernels, names = to_llvm(module)
            compile_module = load("execution_engine").ExecutionEngine
            self._engine = compile_module(main, opt_level=0)
            self._kernels = compile_module(kernels, opt_level=3) if names else None
            for name in names:
                self._engine.raw_register_runtime(name, _address(self._kernels, name))
            address = ctypes.cast(self._on_failure, ctypes.c_void_p)
            self._engine.raw_register_runtime(REPORT_FAILURE, address)
            on_a_deep_stack(lambda: self._engine.lookup("main"))
        except (mlir.MLIRError, RuntimeError) as error:
            raise RunError(f"the JIT cannot compile the module: {error}") from error

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        arrays = [port.accept(feeds) for port in self.inputs]
        words = [_HEADER_WORDS + 2 * len(port.shape) for port in self.outputs]
        results = np.zeros(sum(words), np.int64)
        self.invoke(arrays, results if words else None)
        parts = np.split(results, np.cumsum(words)[:-1]) if words else []
        outputs = [_array(part, port) for part, port in zip(parts, self.outputs, strict=True)]
        for allocation in {int(part[0]) for part in parts}:
            _free(allocation)
        return outputs

    def invoke(self, arguments: list[Array], results: Array | None = None) -> None:
        """Call `@main` on contiguous arrays. `results` has room for the results' descriptors."""
        descriptors = [*([] if results is None else [results]), *map(_descriptor, arguments)]
        self._state.failure = None
        self._engine.invoke("main", *map(_pointer_to_pointer, descriptors))
        if self._state.failure is not None:
            raise RunError(self._state.failure)

    def _record_failure(self, message: bytes) -> None:
        self._state.failure = message.decode(errors="replace")


def on_a_deep_stack(work: Callable[[], object]) -> None:
    """LLVM recurses along a function's blocks, and a large model has tens of thousands."""
    usual = threading.stack_size(_STACK_BYTES)
    try:
        with ThreadPoolExecutor(1) as executor:
            executor.submit(work).result()
    finally:
        threading.stack_size(usual)


def _address(engine: Any, kernel: str) -> ctypes.c_void_p:
    address = ctypes.c_void_p()
    getter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.raw_lookup(f"{kernel}_address"))
    getter(ctypes.pointer(ctypes.pointer(address)))
    return address


def _descriptor(array: Array) -> Array:
    strides = [int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]
    return np.array([array.ctypes.data, array.ctypes.data, 0, *array.shape, *strides], np.int64)


def _pointer_to_pointer(descriptor: Array) -> Any:
    return ctypes.pointer(ctypes.c_void_p(descriptor.ctypes.data))


def _array(descriptor: Array, port: Port) -> Array:
    _, address, offset, *rest = descriptor.tolist()
    dtype, shape, strides = port.dtype.numpy(), rest[: len(port.shape)], rest[len(port.shape) :]
    if 0 in shape:
        return np.empty(shape, dtype)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * (span * dtype.itemsize)).from_address(
        address + offset * dtype.itemsize
    )
    array = np.ndarray(
        shape, dtype, memoryview(memory), strides=[s * dtype.itemsize for s in strides]
    ).copy()
    return port.from_memory(array)
