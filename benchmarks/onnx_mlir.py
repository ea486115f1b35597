"""onnx-mlir's compile time and run time on models as they are, and after our target.

Run `ONNX_MLIR_FLAGS=-O3 python -m benchmarks.onnx_mlir MODEL.onnx INPUTS.npz...`, with onnx-mlir on
the path. Each INPUTS.npz has one call's arrays, by name. Times are CPU time.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import onnx_norm
from lowering.common.dtypes import Array
from onnx_norm.runtimes.clock import Clock
from onnx_norm.runtimes.consumers import CONSUMERS
from onnx_norm.runtimes.programs import LoadedProgram, ProgramError
from onnx_norm.runtimes.supervisor import isolated

CALLS = 3
# Of the greatest magnitude in a result.
TOLERANCE = 1e-3


def timed(model: Path) -> LoadedProgram:
    """Its calls give the seconds of the compilation and of the fastest call, then the results."""
    program = CONSUMERS["onnx-mlir"].load(model)
    compiling = os.times().children_user + os.times().children_system

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        times = []
        for _ in range(CALLS):
            start = time.process_time()
            results = program(feeds)
            times.append(time.process_time() - start)
        return [np.array([compiling, min(times)]), *results]

    return LoadedProgram("onnx-mlir", run)


def verdict(actual: Sequence[Array], expected: Sequence[Array]) -> str:
    if [y.shape for y in actual] != [y.shape for y in expected]:
        return "wrong shapes"
    pairs = [(a.astype(float), b.astype(float)) for a, b in zip(actual, expected, strict=True)]
    error = np.max([abs(a - b).max(initial=0) / (abs(b).max(initial=0) or 1) for a, b in pairs])
    return f"{'right' if error < TOLERANCE else 'wrong'}, off by {error:.0e}"


def print_rows(form: str, model: Path, original: Path, calls: Sequence[Path]) -> None:
    session = onnxruntime.InferenceSession(original)
    try:
        with isolated(lambda: timed(model), "onnx-mlir", Clock(3600, 0)) as program:
            for path in calls:
                (compiling, running), *results = program(feeds := dict(np.load(path)))
                figures = f"{compiling:.0f} s | {1000 * running:.0f} ms"
                found = verdict(results, session.run(None, feeds))
                print(f"| {form} | {path.stem} | {figures} | {found} |", flush=True)
    except ProgramError as error:
        print(f"| {form} | | | | {error} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+")
    parser.add_argument("--only", choices=["normalized", "original"])
    given = parser.parse_args()
    print(CONSUMERS["onnx-mlir"].describe())
    print("| Model | Inputs | Compile | Run | Against ONNX Runtime |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        # Both are copies, since the library is written beside the model.
        for form, target in (("original", None), ("normalized", "onnx-mlir")):
            if given.only in (None, form):
                model = Path(folder, f"{form}.onnx")
                if target is None:
                    onnx.save(onnx.load(given.model), model)
                else:
                    onnx_norm.normalize(given.model, target).save(model)
                print_rows(form, model, given.model, given.inputs)


if __name__ == "__main__":
    main()
