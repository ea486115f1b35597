"""onnx-mlir's compiler, and the C interface of the libraries that it makes."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from ctypes import POINTER, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import Array
from onnx_norm.runtimes.programs import LoadedProgram, ProgramError, from_bytes, required_inputs

_COMPILER = "onnx-mlir"
# The result's type and then the arguments', as in OnnxMlirRuntime.h.
_FUNCTIONS: Mapping[str, tuple[Any, ...]] = {
    "omTensorCreate": (c_void_p, c_void_p, POINTER(c_int64), c_int64, c_int),
    "omTensorGetBufferSize": (c_int64, c_void_p),
    "omTensorGetDataPtr": (c_void_p, c_void_p),
    "omTensorGetDataType": (c_int, c_void_p),
    "omTensorGetRank": (c_int64, c_void_p),
    "omTensorGetShape": (POINTER(c_int64), c_void_p),
    "omTensorListCreate": (c_void_p, POINTER(c_void_p), c_int64),
    "omTensorListDestroy": (None, c_void_p),
    "omTensorListGetOmtByIndex": (c_void_p, c_void_p, c_int64),
    "omTensorListGetSize": (c_int64, c_void_p),
    "run_main_graph": (c_void_p, c_void_p),
}


class OnnxMlir:
    def describe(self) -> str:
        if shutil.which(_COMPILER) is None:
            raise ProgramError("it is not on the path")
        version = _compiler("--version").splitlines()[0]
        # It ends with the place that its source came from, and the commit.
        version = re.sub(r"\(.* (\w{7})\w+\)", r"(commit \1)", version)
        # The compiler reads this variable itself.
        return f"{version}, {os.environ.get('ONNX_MLIR_FLAGS', '').strip() or 'default flags'}"

    def load(self, model: Path) -> LoadedProgram:
        _compiler("--EmitLib", str(model), "-o", str(model.with_suffix("")))
        library = ctypes.CDLL(str(model.with_suffix(".so")))
        for name, (result, *arguments) in _FUNCTIONS.items():
            getattr(library, name).restype, getattr(library, name).argtypes = result, arguments
        names = required_inputs(model)
        return LoadedProgram(
            _COMPILER, lambda feeds: _run(library, [feeds[name] for name in names])
        )


def _compiler(*arguments: str) -> str:
    done = subprocess.run([_COMPILER, *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = [line for line in done.stderr.splitlines() if line.strip()]
        raise ProgramError(f"{_COMPILER} fails: {said[0] if said else done.returncode}")
    return done.stdout


def _run(library: Any, inputs: list[Array]) -> list[Array]:
    arrays = [np.asarray(array, order="C") for array in inputs]
    tensors = [
        library.omTensorCreate(
            x.ctypes.data, (c_int64 * x.ndim)(*x.shape), x.ndim, DataType.from_numpy(x.dtype)
        )
        for x in arrays
    ]
    given = library.omTensorListCreate((c_void_p * len(tensors))(*tensors), len(tensors))
    if not (returned := library.run_main_graph(given)):
        raise ProgramError("the compiled model returned an error")
    results = [
        _array(library, library.omTensorListGetOmtByIndex(returned, index))
        for index in range(library.omTensorListGetSize(returned))
    ]
    library.omTensorListDestroy(returned)
    library.omTensorListDestroy(given)
    return results


def _array(library: Any, tensor: int) -> Array:
    shape = library.omTensorGetShape(tensor)[: library.omTensorGetRank(tensor)]
    size = library.omTensorGetBufferSize(tensor)
    data = ctypes.string_at(library.omTensorGetDataPtr(tensor), size)
    return from_bytes(library.omTensorGetDataType(tensor), shape, data)
