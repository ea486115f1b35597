"""The run time of our modules beside ONNX Runtime's, on one core and on two.

Run `python -m benchmarks.run_time [iree|xla]`, on Linux. It needs those extras and `models`.
"""

from __future__ import annotations

import functools
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import onnx_norm.backend
from benchmarks.lower import llama
from tests.real import REAL, mobilenet

ROUNDS, CALLS = 20, 3
Feeds = Mapping[str, Any]


def best_milliseconds(*runs: Callable[[], Any]) -> list[float]:
    """Taken in turn, so that a noisy moment does not fall on one of them alone."""

    def once(run: Callable[[], Any]) -> float:
        start = time.perf_counter()
        run()
        return 1000 * (time.perf_counter() - start)

    rounds = [[min(once(run) for _ in range(CALLS)) for run in runs] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def pinned(model: onnx.ModelProto, feeds: Feeds) -> onnx.ModelProto:
    for port in model.graph.input:
        for dim, size in zip(port.type.tensor_type.shape.dim, feeds[port.name].shape, strict=True):
            dim.dim_value = size
    return model


def cell(path: Path, feeds: Feeds, is_static: bool, cores: int, keywords: Feeds) -> str:
    """In a process of its own, since thread pools take their size from the cores at their start."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    model = pinned(onnx.load(path), feeds) if is_static else onnx.load(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores
    # Between calls, its threads would spin and take the processor from the other side.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    runs = [
        functools.partial(onnx_norm.backend.prepare(model, **keywords).run, feeds),
        functools.partial(session.run, None, feeds),
    ]
    ours, theirs = best_milliseconds(*runs)
    actual, expected = (run()[0] for run in runs)
    error = abs(actual - expected).max() / abs(expected).max()
    return f"{ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {error:.0e}"


def table(models: Mapping[str, Any], **keywords: str) -> None:
    print("| Model | Cores | Ours | ONNX Runtime | Ratio | Error |\n" + "| --- " * 6 + "|")
    for cores in (1, 2):
        for name, (path, (feeds, *_)) in models.items():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                found = pool.apply(cell, (path, feeds, "dynamic" not in name, cores, keywords))
            print(f"| {name} | {cores} | {found} |", flush=True)


def main(folder: Path) -> None:
    tokens = {"input": np.random.default_rng(0).standard_normal((1, 128, 512), np.float32)}
    models = {
        "Llama": (llama(folder, 4, 512), [tokens]),
        "MiniLM": REAL["minilm"](),
        "ResNet-50": REAL["resnet50"](),
        "MobileNetV2": mobilenet(folder),
        "MiniLM, quantized": REAL["minilm_quantized"](),
    }
    models |= {f"{name}, dynamic": models[name] for name in ("Llama", "MiniLM")}
    if "xla" not in sys.argv:
        table(models, engine="iree")
    if "iree" not in sys.argv:
        table(
            {name: models[name] for name in ("MiniLM", "ResNet-50")}, to="stablehlo", engine="xla"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
