"""Greedy decoding of one real model: `python -m benchmarks.decode FOLDER MODEL [--engine NAME]`.

`.ci/export-decoders FOLDER` makes the models. We and ONNX Runtime each decode in a process of our
own, and the tokens are compared. Times are CPU seconds, those of a compiler's process included.
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.real_decoders import DECODERS, InOnnxRuntime, tokens


def _usages() -> list[resource.struct_rusage]:
    return [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]


def cpu_seconds() -> float:
    return sum(usage.ru_utime + usage.ru_stime for usage in _usages())


def peak_mebibytes() -> float:
    return max(usage.ru_maxrss for usage in _usages()) / 1024


def decode(is_ours: bool, given: argparse.Namespace) -> tuple[str, list[int]]:
    """Returns the cells of the table, and the tokens."""
    path = given.folder / DECODERS[given.model]
    if is_ours:
        import onnx_norm.backend  # Only here, or it would count in ONNX Runtime's memory.

        start = cpu_seconds()
        model = onnx_norm.backend.prepare(path, engine=given.engine)
    else:
        start = cpu_seconds()
        model = InOnnxRuntime(path)
    compiling = f"{cpu_seconds() - start:.1f} | {peak_mebibytes():,.0f}"
    following, decoded, seconds = tokens(model, path), [], []
    for _ in range(given.tokens):
        start = cpu_seconds()
        decoded.append(next(following))
        seconds.append(cpu_seconds() - start)
    return f"{compiling} | {statistics.median(seconds[1:]):.3f} | {peak_mebibytes():,.0f}", decoded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=DECODERS)
    parser.add_argument("--engine", help="in place of the default engine of prepare")
    parser.add_argument("--tokens", type=int, default=12, help="at least 2")
    given = parser.parse_args()
    if given.tokens < 2:
        parser.error("--tokens must be at least 2")
    print("| | Compiling, s | Peak by then, MiB | A token, s | Peak, MiB |\n" + "| --- " * 5 + "|")
    decoded = {}
    for side in ("ONNX Runtime", "Ours"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            cells, decoded[side] = process.submit(decode, side == "Ours", given).result()
        print(f"| {side} | {cells} |", flush=True)
    print(f"\nTokens:         {decoded['Ours']}\nONNX Runtime's: {decoded['ONNX Runtime']}")
    raise SystemExit(decoded["Ours"] != decoded["ONNX Runtime"])


if __name__ == "__main__":
    main()
