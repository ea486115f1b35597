"""Lowering time beside torch-mlir's.

Run `python -m benchmarks.lower`.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import scale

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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lowering_times(Path(scratch))
