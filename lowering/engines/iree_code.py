"""Running a program that IREE has compiled, on the CPU."""

from __future__ import annotations

import ctypes
import importlib
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from lowering.codegen import processors
from lowering.common.errors import RunError
from lowering.common.ports import Port
from lowering.engines import subnormals
from lowering.engines.image import Image

if TYPE_CHECKING:
    from lowering.common.dtypes import Array

NOT_INSTALLED = "IREE is not installed. Install onnx_norm with its extra 'iree'."
_KINDS = {
    "bool": "BOOL",
    "bfloat16": "BFLOAT",
    "float16": "FLOAT",
    "float": "FLOAT",
    "double": "FLOAT",
}


def runtime_version() -> str:
    """Without its last number: a program runs in any patch of the release that compiled it."""
    try:
        version: str = importlib.import_module("iree.runtime.version").VERSION
    except ImportError as error:
        raise RunError(NOT_INSTALLED) from error
    return ".".join(version.split(".")[:2])


class IreeCode:
    """See `Compiled`. Calls from several threads take turns. It still works after a fork."""

    def __init__(self, image: Image) -> None:
        processors.require_runnable(image.machine)
        if image.iree_version != (version := runtime_version()):
            raise RunError(
                f"the code is for IREE {image.iree_version}, and IREE {version} is installed"
            )
        self._image, self.inputs, self.outputs = image, image.inputs, image.outputs
        self._turn = threading.Lock()
        self._session: _Session | None = _Session(image)
        _loaded.add(self)

    @property
    def image(self) -> Image:
        return self._image

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        arrays = [port.accept(feeds).copy() for port in self.inputs]
        self._check(arrays)
        with self._turn:
            self._session = self._session or _Session(self._image)
            return subnormals.run_checked(self._session.run, self.inputs, self.outputs, arrays)

    def leave_session(self) -> None:
        """After a fork its threads are gone. To use it, or to free it, would wait for ever."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._turn, self._session = threading.Lock(), None

    def _check(self, arrays: Sequence[Array]) -> None:
        """For what the program does not check itself."""


_loaded = weakref.WeakSet[IreeCode]()


def _leave_sessions() -> None:
    for code in _loaded:
        code.leave_session()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_sessions)


class _Session:
    """A program on a device of its own."""

    def __init__(self, image: Image) -> None:
        self._runtime = runtime = importlib.import_module("iree.runtime")
        self._image = image
        # Not the cached driver, which a forked process would inherit.
        self._driver = runtime._binding.create_hal_driver(_driver_name())
        # Without a cache each call maps its scratch memory anew, and faults on every page.
        device = self._driver.create_default_device(allocators=["caching"])
        self._config = config = runtime.Config(device=device)
        try:
            self._module = runtime.VmModule.wrap_buffer(config.vm_instance, image.code.data)
            modules = [*config.default_vm_modules, self._module]
            self._context = runtime.VmContext(config.vm_instance, modules)
        except (RuntimeError, ValueError) as error:
            raise RunError(f"IREE cannot load the program: {_reason(error)}") from None

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        runtime, device, image = self._runtime, self._config.device, self._image
        arguments = runtime.VmVariantList(len(image.inputs))
        results = runtime.VmVariantList(len(image.outputs))
        for port, array in zip(image.inputs, arrays, strict=True):
            element_type = f"{_KINDS.get(port.element_type, 'INT')}_{array.itemsize * 8}"
            arguments.push_ref(
                device.allocator.allocate_buffer_copy(
                    memory_type=runtime.MemoryType.DEVICE_LOCAL,
                    allowed_usage=runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING,
                    device=device,
                    buffer=array.view(f"u{array.itemsize}"),
                    element_type=getattr(runtime.HalElementType, element_type),
                )
            )
        try:
            self._context.invoke(self._module.lookup_function(image.entry), arguments, results)
        except (IndexError, RuntimeError, ValueError) as error:
            raise RunError(_reason(error)) from None
        return [
            _array(results.get_as_object(i, runtime.HalBufferView), port)
            for i, port in enumerate(image.outputs)
        ]


def _reason(error: Exception) -> str:
    return str(error).splitlines()[0]


def _driver_name() -> str:
    """On one core, handing work to a thread only costs time."""
    is_confined = hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1
    return "local-sync" if is_confined or os.cpu_count() == 1 else "local-task"


def _array(view: Any, port: Port) -> Array:
    dtype = port.numpy
    if 0 in view.shape:
        return np.empty(view.shape, dtype)
    raw = np.array(view.map().asarray(view.shape, np.dtype(f"u{dtype.itemsize}")))
    return port.from_memory(raw)
