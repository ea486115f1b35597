"""From the LLVM dialect to machine code.

Unoptimized code comes from the bindings' ExecutionEngine, which every MLIR version has. An object
file comes from llvmlite, which can write one for any machine.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from lowering.codegen import bools, functions, heap, libcalls, outline
from lowering.codegen.abi import ENTRY
from lowering.codegen.linker import Function
from lowering.codegen.machine import Machine
from lowering.codegen.object_file import Blanks, ObjectFile
from lowering.codegen.processors import llvmlite, target_of
from lowering.common.dtypes import Array
from lowering.common.errors import RunError
from lowering.mlir.bindings import Module, load, mlir

T = TypeVar("T")

_STACK_BYTES = 255 << 20  # The most that Windows gives a thread.
# The default code model reaches 2 GiB, which the program around the object shares.
_NEAR_BYTES = 2_000_000_000
# What a kernel writes, it reads through no other argument. MLIR cannot say so of a memref.
_KERNEL = re.compile(rf"(?m)^define .*@{re.escape(outline.PREFIX)}.*")


def jit(module: Module, heavy_kernels: Module | None) -> Function:
    """Compile for this process. Only the heavy kernels are optimized."""
    # The entry is long and mostly calls kernels. This takes a third off a model's compile time.
    attributes = mlir.SymbolTable(module.operation)[ENTRY].attributes
    attributes["no_inline"] = attributes["optimize_none"] = mlir.UnitAttr.get(module.context)
    new_engine = load("execution_engine").ExecutionEngine
    engine, kernels = new_engine(module, opt_level=0), None
    for name, address in heap.SYMBOLS.items():
        engine.raw_register_runtime(name, address)
    if heavy_kernels is not None:
        kernels = new_engine(heavy_kernels, opt_level=3)
        for name, getter in outline.address_getters(heavy_kernels).items():
            Function(kernels.raw_lookup(getter), kernels)([], address := ctypes.c_void_p())
            engine.raw_register_runtime(name, address)
    if not (entry := _on_a_deep_stack(lambda: engine.raw_lookup(ENTRY))):
        raise RuntimeError("it calls a function that this process lacks")
    return Function(entry, (engine, kernels))


def object_code(
    text: str, weights: Mapping[str, Array], machine: Machine, entry: str
) -> ObjectFile:
    """An optimized object file whose only symbol is the function `entry`.

    `text` is LLVM IR. It declares the `weights`, and perhaps others that are to stay outside.
    """
    return _on_a_deep_stack(lambda: _compile(text, weights, machine, entry))


def _compile(text: str, weights: Mapping[str, Array], machine: Machine, entry: str) -> ObjectFile:
    llvm = llvmlite()
    are_far = (size := sum(map(len, weights.values()))) > _NEAR_BYTES
    if are_far and machine.architecture != "x86_64":
        raise RunError(
            f"the weights take {size:,} bytes, and an object for {machine.triple} holds at most "
            f"{_NEAR_BYTES:,}. Quantize them, or use --emit native."
        )
    target, context = target_of(machine, "large" if are_far else "default"), llvm.create_context()

    def parse(source: str) -> Any:
        heading = f'target triple = "{machine.triple}" target datalayout = "{target.target_data}"'
        return llvm.parse_assembly(f"{heading}\n{source}", context)

    text = _KERNEL.sub(lambda found: found[0].replace("ptr %", "ptr noalias %"), text)
    module = parse(libcalls.restricted(bools.as_bytes(text), machine))
    _optimize(module, target)
    used = {each.name for each in module.global_variables}
    blanks = Blanks(
        {name: data for name, data in weights.items() if name in used},
        is_elf=llvm.get_object_format(machine.triple) == "ELF",
        are_far=are_far,
        tag=hashlib.sha256(text.encode()).hexdigest(),
    )
    module.link_in(parse(blanks.definitions()))
    module.link_in(parse(libcalls.definitions(text, machine)))
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name != ENTRY and not symbol.is_declaration:
            symbol.linkage = "internal"  # Only now: LLVM adds calls of the runtime as it emits.
    module.get_function(ENTRY).name = entry
    with _emitted(module, target) as code:
        return blanks.filled(code)


def _optimize(module: Any, target: Any) -> None:
    for function in module.functions:
        if function.is_declaration:
            continue
        is_inlined = function.name.startswith(functions.PREFIX)
        # LLVM is slow on one huge function.
        function.add_function_attribute("alwaysinline" if is_inlined else "noinline")
        if function.name == ENTRY:
            function.add_function_attribute("optsize")
        elif "." in function.name:  # Not the runtime's functions, which nothing calls yet.
            function.linkage = "internal"
    # Level 3 takes half as long again to compile, and its code is no faster.
    tuning = llvmlite().create_pipeline_tuning_options(speed_level=2)
    tuning.slp_vectorization = True
    builder = llvmlite().create_pass_builder(target, tuning)
    builder.getModulePassManager().run(module, builder)


@contextlib.contextmanager
def _emitted(module: Any, target: Any) -> Iterator[memoryview]:
    """Lends LLVM's own buffer. llvmlite's `emit_object` copies it, which fails from 2 GiB on."""
    ffi = llvmlite().ffi
    with ffi.OutputString() as error:
        if not (buffer := ffi.lib.LLVMPY_TargetMachineEmitToMemory(target, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        yield memoryview((ctypes.c_char * size).from_address(start)).cast("B")
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _on_a_deep_stack(work: Callable[[], T]) -> T:
    """LLVM recurses along a function's blocks, and a large model has tens of thousands."""
    usual = threading.stack_size(_STACK_BYTES)
    try:
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(work).result()
    finally:
        threading.stack_size(usual)
