"""Ways to run one model on a consumer. Each may crash or hang, so `worker` calls them."""

from __future__ import annotations

import importlib
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx

from lowering.common.dtypes import Array


class Consumer(Protocol):
    def describe(self) -> str:
        """What is being measured. Raises if it is not installed."""

    def run(self, model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array]: ...


@dataclass(frozen=True)
class OnnxRuntime:
    def describe(self) -> str:
        import onnxruntime

        return f"ONNX Runtime {onnxruntime.__version__}, CPU provider, optimizations off"

    def run(self, model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array]:
        from onnx_norm.verification.programs import in_onnx_runtime

        return in_onnx_runtime(model.SerializeToString())(feeds)


@dataclass(frozen=True)
class OnnxMlir:
    """Needs `onnx-mlir` on the path, and its `PyRuntime` module importable."""

    def describe(self) -> str:
        importlib.import_module("PyRuntime")
        printed = subprocess.run(
            ["onnx-mlir", "--version"], check=True, capture_output=True, text=True
        )
        return f"{' '.join(printed.stdout.splitlines()[:1])}, default flags"

    def run(self, model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array]:
        with tempfile.TemporaryDirectory() as folder:
            stem = Path(folder, "model")
            onnx.save(model, stem.with_suffix(".onnx"))
            subprocess.run(["onnx-mlir", "--EmitLib", f"{stem}.onnx", "-o", stem], check=True)
            loaded = importlib.import_module("PyRuntime").OMExecutionSession(f"{stem}.so")
            return [np.array(result) for result in loaded.run(list(feeds.values()))]


@dataclass(frozen=True)
class Backend:
    """A module with the `prepare` function of `onnx.backend.base`."""

    module: str

    def describe(self) -> str:
        backend = importlib.import_module(self.module)
        if not hasattr(backend, "prepare"):
            raise AttributeError(f"{self.module} has no prepare(), so it is no ONNX backend")
        return f"the ONNX backend {self.module} {getattr(backend, '__version__', '')}".rstrip()

    def run(self, model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array]:
        prepared = importlib.import_module(self.module).prepare(model)
        return [np.asarray(result) for result in prepared.run(list(feeds.values()))]


@dataclass(frozen=True)
class Command:
    """Gets a folder with `model.onnx` and `input_N.pb`, and writes `output_N.pb` there."""

    words: tuple[str, ...]

    def describe(self) -> str:
        if not self.words or shutil.which(self.words[0]) is None:
            raise FileNotFoundError(f"there is no program '{' '.join(self.words[:1])}'")
        return f"the command {' '.join(Path(word).name for word in self.words)}"

    def run(self, model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array]:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, Path(folder, "model.onnx"))
            for index, (name, array) in enumerate(feeds.items()):
                tensor = onnx.numpy_helper.from_array(array, name)
                onnx.save_tensor(tensor, Path(folder, f"input_{index}.pb"))
            subprocess.run([*self.words, folder], check=True)
            paths = [Path(folder, f"output_{i}.pb") for i in range(len(model.graph.output))]
            return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]
