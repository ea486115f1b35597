"""Greedy decoding of one real model: `python -m benchmarks.decode FOLDER MODEL [--engine NAME]`.

`.ci/export-decoders FOLDER` makes the models. Times are CPU seconds, those of a compiler's process
included. The tokens are then compared with ONNX Runtime's.
"""

from __future__ import annotations

import argparse
import os
import resource
import statistics
from pathlib import Path

import onnx_norm.backend
from tests.real_decoders import DECODERS, InOnnxRuntime, first_tokens, tokens


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=DECODERS)
    parser.add_argument("--engine", default="jit")
    parser.add_argument("--tokens", type=int, default=12, help="at least 2")
    given = parser.parse_args()
    path, start = given.folder / DECODERS[given.model], cpu_seconds()
    model = onnx_norm.backend.prepare(path, engine=given.engine)
    compiling, decoded, seconds = cpu_seconds() - start, [], []
    following = tokens(model, path)
    for _ in range(given.tokens):
        start = cpu_seconds()
        decoded.append(next(following))
        seconds.append(cpu_seconds() - start)
    processes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(who).ru_maxrss for who in processes) / 1024
    token = statistics.median(seconds[1:])
    print(f"Compiling: {compiling:.0f} s. A token: {token:.2f} s. Peak: {peak:,.0f} MiB.")
    expected = first_tokens(InOnnxRuntime(path), path, given.tokens)
    print(f"Tokens:         {decoded}\nONNX Runtime's: {expected}")
    raise SystemExit(decoded != expected)


if __name__ == "__main__":
    main()
