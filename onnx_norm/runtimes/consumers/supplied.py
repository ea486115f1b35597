"""Consumers that the user supplies."""

from __future__ import annotations

import importlib
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from lowering.common.dtypes import Array
from onnx_norm.runtimes.programs import LoadedProgram


@dataclass(frozen=True)
class OnnxBackend:
    """A module with the `prepare` function of `onnx.backend.base`."""

    module: str

    def describe(self) -> str:
        backend = importlib.import_module(self.module)
        if not hasattr(backend, "prepare"):
            raise AttributeError(f"{self.module} has no prepare(), so it is no ONNX backend")
        return f"the ONNX backend {self.module} {getattr(backend, '__version__', '')}".rstrip()

    def load(self, model: Path) -> LoadedProgram:
        prepared = importlib.import_module(self.module).prepare(onnx.load(model))
        return LoadedProgram(
            self.module, lambda x: [*map(np.asarray, prepared.run(list(x.values())))]
        )


@dataclass(frozen=True)
class Command:
    """Gets a folder with `model.onnx` and `input_N.pb`, and writes `output_N.pb` there."""

    words: tuple[str, ...]

    def describe(self) -> str:
        if not self.words or shutil.which(self.words[0]) is None:
            raise FileNotFoundError(f"there is no program '{' '.join(self.words[:1])}'")
        return f"the command {' '.join(Path(word).name for word in self.words)}"

    def load(self, model: Path) -> LoadedProgram:
        count = len(onnx.load(model).graph.output)

        def run(feeds: Mapping[str, Array]) -> list[Array]:
            with tempfile.TemporaryDirectory() as folder:
                shutil.copy(model, Path(folder, "model.onnx"))
                for index, (name, array) in enumerate(feeds.items()):
                    tensor = onnx.numpy_helper.from_array(array, name)
                    onnx.save_tensor(tensor, Path(folder, f"input_{index}.pb"))
                subprocess.run([*self.words, folder], check=True)
                paths = [Path(folder, f"output_{index}.pb") for index in range(count)]
                return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

        return LoadedProgram(self.words[0], run)
