"""Lowering time beside torch-mlir's, and the speed of our linalg in IREE.

Run `python -m benchmarks.lower`. It needs the extras `iree` and `models`.
"""

from __future__ import annotations

import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import onnx_norm
from benchmarks import scale
from lowering.engines.iree import FLAGS
from tests.real import REAL

TORCH_MLIR = """
import sys, onnx
from torch_mlir import ir
from torch_mlir.dialects import torch
from torch_mlir.extras import onnx_importer
from torch_mlir.passmanager import PassManager

model = onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1]), data_prop=True)
with ir.Context() as context:
    torch.register_dialect(context)
    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=context).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    steps = "torch-onnx-to-torch-backend-pipeline,"
    steps += "torch-backend-to-linalg-on-tensors-backend-pipeline"
    PassManager.parse(f"builtin.module({steps})").run(module)
    open(sys.argv[2], "w").write(module.get_asm(enable_debug_info=True))
"""
IMPORTS = "import os, onnx_norm.command, lowering.driver, lowering.linalg.builder; os._exit(0)"
REPEATS = 15


def llama(folder: Path, layers: int, hidden: int) -> Path:
    path, maker = (
        folder / f"{layers}-{hidden}.onnx",
        Path(__file__).with_name("make_large_model.py"),
    )
    flags = ["--layers", str(layers), "--hidden", str(hidden)]
    subprocess.run([sys.executable, maker, path, *flags], check=True, capture_output=True)
    return path


def lowering_times(folder: Path) -> None:
    print("| Nodes | Tool | CPU seconds | Peak MiB |\n| --- | --- | --- | --- |")
    small, large, out = llama(folder, 81, 16), llama(folder, 811, 16), str(folder / "out.mlir")
    ours = [sys.executable, "-m", "onnx_norm", "--emit", "linalg", "-o", out]
    work = {
        "3,000 | onnx_norm": [*ours, str(small)],
        "3,000 | torch-mlir": [sys.executable, "-c", TORCH_MLIR, str(small), out],
        "30,000 | onnx_norm": [*ours, str(large)],
        "Imports alone | onnx_norm": [sys.executable, "-c", IMPORTS],
    }
    rounds = [{label: scale.measure(command) for label, command in work.items()} for _ in range(5)]
    for label in work:
        print(f"| {label} | {scale.cells(min(each[label] for each in rounds))} |", flush=True)


def best_milliseconds(*runs: Callable[[], Any]) -> list[float]:
    """Taken in turn, so that a noisy moment does not fall on one of them alone."""

    def once(run: Callable[[], Any]) -> float:
        start = time.perf_counter()
        run()
        return 1000 * (time.perf_counter() - start)

    rounds = [[once(run) for run in runs] for _ in range(REPEATS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def in_iree(source: Path, feeds: Mapping[str, Any]) -> Callable[[], Any]:
    from iree import compiler, runtime

    program = compiler.compile_file(str(source), extra_args=list(FLAGS))
    loaded = runtime.load_vm_flatbuffer(program, driver="local-task")
    names = loaded.vm_module.function_names
    name = next(name for name in names if not name.startswith("__") and "$" not in name)
    return lambda: loaded[name](*feeds.values())


def run_times(folder: Path) -> None:
    print("\n| Model | Ours | iree-import-onnx | ONNX Runtime |\n| --- | --- | --- | --- |")
    tokens = {"input": np.random.default_rng(0).standard_normal((1, 128, 512), np.float32)}
    models = {
        "Llama, 4 layers": (llama(folder, 4, 512), [tokens]),
        "MiniLM": REAL["minilm"](),
        "ResNet-50": REAL["resnet50"](),
    }
    for name, (path, (feeds, *_)) in models.items():
        # Both routes get the same static shapes, and an opset that IREE's importer takes.
        model = onnx.load(path)
        for port in model.graph.input:
            for dim, size in zip(
                port.type.tensor_type.shape.dim, feeds[port.name].shape, strict=True
            ):
                dim.dim_value = size
        if model.opset_import[0].version < 17:
            model = onnx.version_converter.convert_version(model, 17)
        onnx.save(model, static := folder / "static.onnx")
        onnx_norm.lower(static).save(ours := folder / "ours.mlirbc")
        importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx", static, "-o"]
        subprocess.run([*importer, theirs := folder / "theirs.mlir"], check=True)
        times = best_milliseconds(in_iree(ours, feeds), in_iree(theirs, feeds))
        # Apart, since its threads spin on after a run.
        times += best_milliseconds(
            functools.partial(onnxruntime.InferenceSession(static).run, None, feeds)
        )
        print(f"| {name} | {' | '.join(f'{each:.0f}' for each in times)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lowering_times(Path(scratch))
        run_times(Path(scratch))
