"""Single operators beside ONNX Runtime's: `python -m benchmarks.operators [PATTERN]`.

Times are the best call's CPU milliseconds on one core. Inputs are uniform from 0 to 1.
"""

from __future__ import annotations

import functools
import os
import re
import sys
import time

import numpy as np
import onnx

import onnx_norm.backend
from benchmarks.run_time import best_of, in_onnxruntime

_SECONDS = 1
_ROWS, _IMAGE = "float[1024, 1024] x", "float[1, 64, 112, 112] x"

# The inputs, and the nodes that give `y`.
GRAPHS = {
    "Exp": (_ROWS, "y = Exp(x)"),
    "Log": (_ROWS, "y = Log(x)"),
    "Softplus": (_ROWS, "y = Softplus(x)"),
    "Sin": (_ROWS, "y = Sin(x)"),
    "Pow": (f"{_ROWS}, float[1024, 1024] z", "y = Pow(x, z)"),
    "Where": (f"{_ROWS}, bool[1024, 1024] mask", "n = Neg(x) y = Where(mask, x, n)"),
    "LogSoftmax": (_ROWS, "y = LogSoftmax(x)"),
    "ArgMax": (_ROWS, "y = ArgMax<axis = 1>(x)"),
    "CumSum": (_ROWS, "axis = Constant<value_int = 1>() y = CumSum(x, axis)"),
    "TopK": ("float[1, 50000] x", "k = Constant<value_ints = [50]>() y, places = TopK(x, k)"),
    "NonZero": ("bool[1024, 1024] mask", "y = NonZero(mask)"),
    "MaxPool": (_IMAGE, "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(x)"),
    "AveragePool": (_IMAGE, "y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x)"),
    "LRN": (_IMAGE, "y = LRN<size = 5>(x)"),
    "Resize": (
        _IMAGE,
        's = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>() y = Resize<mode = "linear">(x, , s)',
    ),
    "ConvTranspose": (
        f"{_IMAGE}, float[64, 32, 2, 2] w",
        "y = ConvTranspose<strides = [2, 2]>(x, w)",
    ),
    "GridSample": (f"{_IMAGE}, float[1, 112, 112, 2] grid", "y = GridSample(x, grid)"),
    "NonMaxSuppression": (
        "float[1, 5000, 4] boxes, float[1, 1, 5000] scores",
        "most = Constant<value_ints = [5000]>() overlap = Constant<value_floats = [0.5]>() "
        "y = NonMaxSuppression(boxes, scores, most, overlap)",
    ),
}


def cells(inputs: str, nodes: str) -> str:
    heading = '<ir_version: 10, opset_import: ["" : 20]>'
    model = onnx.parser.parse_model(f"{heading} main ({inputs}) => (y) {{ {nodes} }}")
    random, feeds = np.random.default_rng(0), {}
    for port in model.graph.input:
        kind = port.type.tensor_type
        x = random.random([dim.dim_value for dim in kind.shape.dim], np.float32)
        feeds[port.name] = x < 0.5 if kind.elem_type == onnx.TensorProto.BOOL else x
    prepared = onnx_norm.backend.prepare(model, threads=1)
    runs = [functools.partial(prepared.run, feeds), in_onnxruntime(model, feeds, 1)]
    (ours, theirs), (actual, expected) = best_of(runs, time.process_time, _SECONDS)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    return f"{ours:.2f} | {theirs:.2f} | {ours / theirs:.1f}"


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print("| Operator | Ours | ONNX Runtime | Ratio |\n| --- | --- | --- | --- |")
    for name, graph in GRAPHS.items():
        if re.search("".join(sys.argv[1:2]), name):
            print(f"| {name} | {cells(*graph)} |", flush=True)
