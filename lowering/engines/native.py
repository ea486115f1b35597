"""Compiling a module from `KernelBuilder`, for `native_code.py` to run."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping

import numpy as np

from lowering.codegen.executable import compile
from lowering.codegen.machine import Machine
from lowering.codegen.options import CodegenOptions
from lowering.common.dtypes import Array
from lowering.engines.image import Image
from lowering.mlir.bindings import IS_BEFORE_21, Module


def is_installed() -> bool:
    return not IS_BEFORE_21 and importlib.util.find_spec("llvmlite") is not None


def compiled(module: Module, resources: Mapping[object, Array], machine: Machine) -> Image:
    options = CodegenOptions(optimize=True, machine=machine, resources=resources)
    executable = compile(module, options)
    return Image(
        engine="native",
        machine=machine,
        code=np.frombuffer(executable.object_code(), np.uint8),
        entry=executable.entry,
        inputs=executable.signature.inputs,
        outputs=executable.signature.outputs,
        weights=executable.weights,
        failures=executable.failures,
    )
