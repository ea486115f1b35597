"""Running a module with IREE, on the CPU."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from lowering.common.dtypes import BOOL, DOUBLE, FLOATS, Array
from lowering.common.errors import RunError
from lowering.common.ports import Port
from lowering.engines import subnormals
from lowering.mlir.bindings import Module
from lowering.mlir.module import element_name, entry_name
from lowering.mlir.output import as_bytecode, functions_as_text
from lowering.mlir.signature import ports
from lowering.stablehlo.refinement import SizeChecks

FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",  # It would compute doubles in float without a word.
)
# Packs weights ahead of time, for its matrix microkernels. --iree-opt-data-tiling is as fast, but
# does not compile attention with dynamic shapes.
_DATA_TILING = "--iree-global-opt-data-tiling"
# Its direct convolution needs AVX-512's 32 registers, and without them takes three times as long.
_AS_PRODUCTS = "--iree-global-opt-use-im2col-for-convs"
# IREE's own linker has no math library for doubles, nor a conversion from them to float16.
_WITH_SYSTEM_LIBRARIES = "--iree-llvmcpu-link-embedded=false"
# A branch or a loop passes on a tensor as an offset into a buffer. If IREE has aligned a dynamic
# offset, its range analysis may take that for a constant, and the run silently reads other data.
# Which tensors share a buffer is up to IREE, so any branch or loop is at risk.
# We turn alignment off. An odd offset is safe only if each tensor has a binding of its own.
UNALIGNED = (
    "--iree-stream-resource-min-offset-alignment=1",
    "--iree-scheduling-optimize-bindings=false",
)
_CONTROL_FLOW = re.compile(r"\b(scf|stablehlo)\.(if|for|while)\b")
_REASON_LENGTH = 400  # It goes on to list every feature of the processor.


def is_installed() -> bool:
    return bool(importlib.util.find_spec("iree")) and all(
        importlib.util.find_spec(f"iree.{part}") for part in ("compiler", "runtime")
    )


def speed_flags() -> list[str]:
    """For this machine. None changes the arithmetic."""
    features = Path("/proc/cpuinfo")
    has_avx512 = features.exists() and "avx512f" in features.read_text()
    return [_DATA_TILING] if has_avx512 else [_DATA_TILING, _AS_PRODUCTS]


def needs_unaligned(text: str) -> bool:
    """Whether IREE may miscompile the functions in `text` without the flags `UNALIGNED`."""
    return "?x" in text and bool(_CONTROL_FLOW.search(text))


class Iree:
    """See `Compiled`."""

    def __init__(self, module: Module) -> None:
        if not is_installed():
            raise RunError("IREE is not installed. Install onnx_norm with its extra 'iree'.")
        self._runtime = runtime = importlib.import_module("iree.runtime")
        self.inputs, self.outputs = ports(module)
        self._entry = entry_name(module)
        self._check_sizes = SizeChecks(module)
        program = _compiled(module)
        # Not the cached driver: in a forked process its threads are gone, and it waits for ever.
        self._driver = runtime._binding.create_hal_driver(_driver_name())
        # Without a cache each call maps its scratch memory anew, and faults on every page.
        device = self._driver.create_default_device(allocators=["caching"])
        self._config = runtime.Config(device=device)
        self._module = runtime.VmModule.copy_buffer(self._config.vm_instance, program)
        self._context = runtime.VmContext(
            self._config.vm_instance, [*self._config.default_vm_modules, self._module]
        )

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        arrays = [port.accept(feeds).copy() for port in self.inputs]
        self._check_sizes([array.shape for array in arrays])
        return subnormals.run_checked(self._run, self.inputs, self.outputs, arrays)

    def _run(self, arrays: Sequence[Array]) -> list[Array]:
        runtime, device = self._runtime, self._config.device
        arguments, results = (
            runtime.VmVariantList(len(self.inputs)),
            runtime.VmVariantList(len(self.outputs)),
        )
        for port, array in zip(self.inputs, arrays, strict=True):
            arguments.push_ref(
                device.allocator.allocate_buffer_copy(
                    memory_type=runtime.MemoryType.DEVICE_LOCAL,
                    allowed_usage=runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING,
                    device=device,
                    buffer=array.view(f"u{array.itemsize}"),
                    element_type=self._element_type(port),
                )
            )
        try:
            self._context.invoke(self._module.lookup_function(self._entry), arguments, results)
        except (IndexError, RuntimeError, ValueError) as error:
            raise RunError(str(error).splitlines()[0]) from None
        views = [results.get_as_object(i, runtime.HalBufferView) for i in range(len(self.outputs))]
        return [_array(view, port) for view, port in zip(views, self.outputs, strict=True)]

    def _element_type(self, port: Port) -> Any:
        bits = port.dtype.numpy().itemsize * 8
        kind = "BOOL" if port.dtype == BOOL else "INT"
        if port.dtype in FLOATS:
            kind = "BFLOAT" if port.dtype.name == "BFLOAT16" else "FLOAT"
        return getattr(self._runtime.HalElementType, f"{kind}_{bits}")


def _compiled(module: Module) -> bytes:
    compiler = importlib.import_module("iree.compiler")
    text = functions_as_text(module)
    subnormals.check_constants(text)
    has_doubles = element_name(DOUBLE) in text
    flags = [*FLAGS, _WITH_SYSTEM_LIBRARIES] if has_doubles else [*FLAGS]
    if needs_unaligned(text):
        flags += UNALIGNED
    source = as_bytecode(module)
    with contextlib.suppress(compiler.CompilerToolError):  # It compiles more without them.
        return bytes(compiler.compile_str(source, extra_args=[*flags, *speed_flags()]))
    try:
        return bytes(compiler.compile_str(source, extra_args=flags))
    except compiler.CompilerToolError as error:
        reason = next((line for line in str(error).splitlines() if "error:" in line), str(error))
        raise RunError(f"IREE cannot compile the module: {reason[:_REASON_LENGTH]}") from None


def _driver_name() -> str:
    """On one core, handing work to a thread only costs time."""
    is_confined = hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1
    return "local-sync" if is_confined or os.cpu_count() == 1 else "local-task"


def _array(view: Any, port: Port) -> Array:
    dtype = port.dtype.numpy()
    if 0 in view.shape:
        return np.empty(view.shape, dtype)
    raw = np.array(view.map().asarray(view.shape, np.dtype(f"u{dtype.itemsize}")))
    return port.from_memory(raw)
