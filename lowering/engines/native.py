"""Running a module from `KernelBuilder` in this process, as fast as we can make it."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping

import numpy.typing as npt

from lowering.codegen import calls, runtime
from lowering.codegen.executable import compile
from lowering.codegen.machine import Machine
from lowering.codegen.options import CodegenOptions
from lowering.common.dtypes import Array
from lowering.core.limits import MAX_THREADS
from lowering.mlir.bindings import IS_BEFORE_21, Module


def is_installed() -> bool:
    return not IS_BEFORE_21 and importlib.util.find_spec("llvmlite") is not None


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_THREADS)


class Native:
    """See `Compiled`. Any number of threads may call it at once, also after a fork."""

    def __init__(self, module: Module, resources: Mapping[object, Array], machine: Machine) -> None:
        options = CodegenOptions(optimize=True, machine=machine, resources=resources)
        executable = compile(module, options)
        self.inputs, self.outputs, _ = executable.signature
        self.threads, self._failures = usable_cores(), executable.failures
        self._function = executable.linked(runtime.symbols())
        self._idle: list[runtime.Workspace] = []

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        inputs = [port.accept(feeds) for port in self.inputs]
        descriptors = calls.Descriptors(inputs, self.outputs)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = runtime.Workspace()
        with workspace.call(self.threads):
            calls.invoke(self._function, descriptors.pointers(), self._failures)
            results = descriptors.results(runtime.Allocation)
        self._idle.append(workspace)
        return results
