"""Running the native engine's code in this process, as fast as we can make it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy.typing as npt

from lowering.codegen import calls, linker, processors, runtime
from lowering.engines.image import Image

if TYPE_CHECKING:
    from lowering.common.dtypes import Array


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, runtime.MAX_THREADS)


class NativeCode:
    """See `Compiled`. Any number of threads may call it at once, also after a fork."""

    def __init__(self, image: Image) -> None:
        processors.require_runnable(image.machine)
        self.image, self.inputs, self.outputs = image, image.inputs, image.outputs
        self.threads = usable_cores()
        symbols = runtime.symbols() | {name: x.ctypes.data for name, x in image.weights.items()}
        count = len(self.inputs) + len(self.outputs)
        self._function = linker.load_object(image.code.tobytes(), image.entry, count, symbols)
        self._idle: list[runtime.Workspace] = []

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        inputs = [port.accept(feeds) for port in self.inputs]
        descriptors = calls.Descriptors(inputs, self.outputs)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = runtime.Workspace(len(self.outputs))
        with workspace.call(self.threads):
            calls.invoke(self._function, descriptors.pointers(), self.image.failures)
            results = descriptors.results(workspace.keep)
        self._idle.append(workspace)
        return results
