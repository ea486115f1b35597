"""The real consumers that a target file can name, and how to run a model on each."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from onnx_norm.runtimes.consumers.onnx_mlir import OnnxMlir
from onnx_norm.runtimes.consumers.openvino import OpenVino
from onnx_norm.runtimes.consumers.ort import OnnxRuntime, WebGpu
from onnx_norm.runtimes.programs import LoadedProgram


class Consumer(Protocol):
    """Either method may crash or hang, so call them in a process of their own."""

    def describe(self) -> str:
        """Its name, version and settings. Raises, saying what to do, if it cannot be used."""

    def load(self, model: Path) -> LoadedProgram: ...


CONSUMERS: Mapping[str, Consumer] = {
    "ort": OnnxRuntime(),
    "onnx-mlir": OnnxMlir(),
    "openvino": OpenVino(),
    "webgpu": WebGpu(),
}
