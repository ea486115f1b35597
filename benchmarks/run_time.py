"""Our run time beside ONNX Runtime's: `python -m benchmarks.run_time FOLDER [MODEL ...]`, on Linux.

`.ci/export-decoders FOLDER` makes some of the models, and the first run adds the others. Times are
the best call's, in milliseconds: CPU time on one core, and wall time on more. The error is the
largest difference in the first output, over that output's largest magnitude.
"""

from __future__ import annotations

import argparse
import ctypes
import functools
import math
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import onnx_norm.backend
from benchmarks import avx2
from benchmarks.decode import cpu_seconds
from benchmarks.run_time_models import ROWS, Feeds
from lowering.codegen import linker
from lowering.codegen.aligned import aligned_bytes
from lowering.mlir.signature import signature_of
from onnx_norm.errors import InputError, RefusedError

CALLS_IN_A_TURN = 3
Model = Path | onnx.ModelProto
Run = Callable[[], Sequence[Any]]


def best_of(
    runs: Sequence[Run], clock: Callable[[], float], seconds: float
) -> tuple[list[float], list[np.ndarray]]:
    """Each run's best milliseconds, and its first output. Each is called at least once.

    They take turns, so that a noisy moment does not fall on one of them alone.
    """
    best, outputs = [math.inf] * len(runs), {}

    def call(i: int) -> None:
        start = clock()
        results = runs[i]()
        best[i] = min(best[i], 1000 * (clock() - start))
        if i not in outputs:
            outputs[i] = np.array(results[0])

    deadline = time.monotonic() + seconds
    for i in range(len(runs)):
        call(i)
    # Later calls in a turn find the caches warm, but slow models have no time for them.
    calls = CALLS_IN_A_TURN if sum(best) * CALLS_IN_A_TURN * 2 < 1000 * seconds else 1
    while time.monotonic() < deadline:
        for i in range(len(runs)):
            for _ in range(calls):
                call(i)
    return best, list(outputs.values())


def pinned(model: onnx.ModelProto, feeds: Feeds) -> onnx.ModelProto:
    for port in model.graph.input:
        for dim, size in zip(port.type.tensor_type.shape.dim, feeds[port.name].shape, strict=True):
            dim.dim_value = size
    return model


def in_onnxruntime(model: Model, feeds: Feeds, cores: int, *, exact: bool = False) -> Run:
    """Without VNNI its 8-bit products saturate, unless `exact` asks for slower ones."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cores, 3
    # Between calls, its threads would spin and take the processor from the other side.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    source = model if isinstance(model, Path) else model.SerializeToString()
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return functools.partial(session.run, None, feeds)


def as_object(model: Model, feeds: Feeds) -> Run:
    """Calls the saved object's function as a C program would, on memory that it keeps."""
    lowered = onnx_norm.lower(model, to="object", entry="model")
    inputs, outputs, arenas = signature_of(lowered.module)
    with tempfile.TemporaryDirectory() as scratch:
        lowered.save(path := Path(scratch, "model.o"))
        code = path.read_bytes()
    results = [_aligned(np.zeros(port.shape, port.dtype.numpy())) for port in outputs]
    arguments = [_aligned(port.accept(feeds)) for port in inputs] + results
    arguments += [aligned_bytes(arena.size, arena.alignment) for arena in arenas]
    function = linker.load_object(code, "model", len(arguments))

    def run() -> list[np.ndarray]:
        function([array.ctypes.data for array in arguments], failure := ctypes.c_int32())
        if failure.value:
            raise InputError(f"the object's function returns {failure.value}")
        return results

    return run


def _aligned(array: np.ndarray) -> np.ndarray:
    copy = aligned_bytes(array.nbytes, 64).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def in_our_code(model: Model, feeds: Feeds, cores: int, given: argparse.Namespace) -> Run:
    if given.to == "object":
        return as_object(model, feeds)
    chosen = {name: value for name in ("to", "engine") if (value := getattr(given, name))}
    prepared = onnx_norm.backend.prepare(model, **(chosen or {"threads": cores}))
    return functools.partial(prepared.run, feeds)


def cells(name: str, cores: int, given: argparse.Namespace) -> str:
    """In a process of its own, since thread pools take their size from the cores at their start."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    row = ROWS[name]
    path, inputs = row.files(given.folder)
    feeds = dict(np.load(inputs))
    model = pinned(onnx.load(path), feeds) if row.is_static or given.to == "object" else path
    start = cpu_seconds()
    runs = [in_our_code(model, feeds, cores, given)]
    compiling = cpu_seconds() - start
    runs.append(in_onnxruntime(model, feeds, cores))
    clock = time.process_time if cores == 1 else time.perf_counter
    (ours, theirs), (actual, expected) = best_of(runs, clock, given.seconds)
    if row.is_int8:
        expected = in_onnxruntime(model, feeds, cores, exact=True)()[0]
    error = abs(actual - expected).max() / abs(expected).max()
    return f"{ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} | {error:.0e} | {compiling:.1f}"


def print_table(given: argparse.Namespace) -> bool:
    """Returns whether every row ran."""
    print("| Model | Cores | Ours | ONNX Runtime | Ratio | Error | Compiling, s |")
    print("| --- " * 7 + "|", flush=True)
    all_ran = True
    for cores in given.cores:
        for name in given.models:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                try:
                    found = process.submit(_cells_or_refusal, name, cores, given).result()
                except BrokenProcessPool:
                    found = _failed("its process died")
            all_ran &= not found.startswith("Failed")
            row = ROWS[name]
            note = " (sizes pinned)" if given.to == "object" and not row.is_static else ""
            print(f"| {row.title}{note} | {cores} | {found} |", flush=True)
    return all_ran


def _cells_or_refusal(name: str, cores: int, given: argparse.Namespace) -> str:
    try:
        return cells(name, cores, given)
    except (InputError, RefusedError) as error:
        return _failed(" ".join(str(error).split()))


def _failed(reason: str) -> str:
    return f"Failed: {reason[:300]}" + " |" * 4


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help=f"by default all of: {', '.join(ROWS)}"
    )
    parser.add_argument("--cores", type=int, nargs="+", default=[1], help="1 by default")
    parser.add_argument("--engine", help="in place of the default engine of prepare")
    parser.add_argument("--to", choices=("object", "stablehlo"))
    parser.add_argument("--native", action="store_true", help="do not limit the processor to AVX2")
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each row")
    given = parser.parse_intermixed_args()
    if unknown := set(given.models) - set(ROWS):
        parser.error(f"there is no model '{min(unknown)}'. Choose from: {', '.join(ROWS)}")
    if not given.folder.is_dir():
        parser.error(f"{given.folder} is not a folder")
    available = len(os.sched_getaffinity(0))
    if not all(1 <= cores <= available for cores in given.cores):
        parser.error(f"--cores must be from 1 to {available}")
    if given.to == "object" and (given.engine or given.cores != [1]):
        parser.error("an object has no engine, and runs on one core")
    given.models = given.models or list(ROWS)
    return given


def main() -> None:
    given = arguments()
    for name in given.models:
        ROWS[name].files(given.folder)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's idle threads would add to the CPU time.
    with tempfile.TemporaryDirectory() as scratch:
        if not given.native:
            os.environ.update(avx2.environment(Path(scratch)))
        raise SystemExit(not print_table(given))


if __name__ == "__main__":
    main()
