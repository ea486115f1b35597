"""Where ONNX Runtime's WebGPU provider puts a model's nodes.

`python -m tests.placement` prints that for each model, before and after `--target webgpu`.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

import onnx_norm
from onnx_norm.analysis.data_values import DataValues
from onnx_norm.runtimes.clock import Clock
from onnx_norm.runtimes.consumers.ort import WebGpu
from onnx_norm.runtimes.programs import LoadedProgram
from onnx_norm.runtimes.supervisor import isolated
from tests.support import DATA, MODELS


def placement(model):
    """The operators that touch data on the CPU, and the number of copies back from the GPU."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(optimized := Path(folder, "optimized.onnx"))

        def load():
            return LoadedProgram(
                "", list, tuple(node.name for node in WebGpu.placed(path, options)[1])
            )

        with isolated(load, "", Clock(None, 0)) as program:
            nodes, data = list(ir.load(optimized).graph), DataValues()
        on_cpu = [node for node in nodes if node.name in program.on_cpu and data.reach(node)]
        return [n.op_type for n in on_cpu], sum(n.op_type == "MemcpyToHost" for n in nodes)


def before_and_after(name):
    model = onnx.load(DATA / "models" / name / "model.onnx")
    return placement(model), placement(onnx_norm.normalize(model, "webgpu").model)


def totals(placements):
    """A row for before and one for after, of nodes and copies."""
    return np.sum([[(len(ops), copies) for ops, copies in each] for each in placements], 0)


if __name__ == "__main__":
    found = {name: before_and_after(name) for name in MODELS}
    for name, (before, after) in found.items():
        print(name, before, after)
    print("Nodes on the CPU and copies back, before and after:", totals(found.values()).tolist())
