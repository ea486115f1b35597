"""OpenVINO's CPU plugin."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import Array
from onnx_norm.runtimes.programs import LoadedProgram, ProgramError, from_bytes, required_inputs

# ONNX's element types, by OpenVINO's short names for them.
_TYPES = {dtype.short_name(): dtype for dtype in DataType if dtype} | {
    "boolean": DataType.BOOL,
    "f8e4m3": DataType.FLOAT8E4M3FN,
    "f8e5m2": DataType.FLOAT8E5M2,
    "f8e8m0": DataType.FLOAT8E8M0,
    "f4e2m1": DataType.FLOAT4E2M1,
}


class OpenVino:
    def describe(self) -> str:
        version = _openvino().__version__.partition("-")[0]
        return f"OpenVINO {version}, CPU plugin, precision hint f32"

    def load(self, model: Path) -> LoadedProgram:
        openvino = _openvino()
        # On some processors the default is bfloat16.
        settings = {"INFERENCE_PRECISION_HINT": "f32"}
        with _plain_errors():
            compiled = openvino.Core().compile_model(str(model), "CPU", settings)
        names = required_inputs(model)
        request = compiled.create_infer_request()

        def run(feeds: Mapping[str, Array]) -> list[Array]:
            # By position: one that is passed straight to an output loses its name.
            for port, name in zip(compiled.inputs, names, strict=True):
                array = np.asarray(feeds[name])
                tensor = openvino.Tensor(port.get_element_type(), list(array.shape))
                _bytes_of(tensor)[:] = np.frombuffer(ir.tensor(array).tobytes(), np.uint8)
                request.set_tensor(port, tensor)
            with _plain_errors():
                request.infer(share_outputs=True)
            return [
                from_bytes(_TYPES[y.element_type.get_type_name()], y.shape, _bytes_of(y).tobytes())
                for y in request.output_tensors
            ]

        return LoadedProgram("OpenVINO", run)


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Its messages start with lines that only name its own source files."""
    try:
        yield
    except RuntimeError as error:
        message = re.sub(r"(Exception from|Check '.*' failed at) src/\S+", "", str(error))
        raise ProgramError(" ".join(message.split())) from None


def _bytes_of(tensor: Any) -> Any:
    return tensor.data.reshape(-1).view(np.uint8)


def _openvino() -> Any:
    if "openvino" not in sys.modules and importlib.util.find_spec("openvino") is None:
        raise ProgramError("it is not installed. Install the extra 'openvino'")
    # Its converter, which we do not use, sends usage statistics when it is imported.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    return importlib.import_module("openvino")
