"""Greedy decoding of one real model: `python -m benchmarks.decode FOLDER MODEL [--stored]`.

`.ci/export-decoders FOLDER` makes the models. We and ONNX Runtime each decode in a process of our
own, and the tokens are compared. Times are CPU seconds, those of a compiler's process included.
With `--stored`, another process compiles and saves the model first, and ours only loads it.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import multiprocessing
import resource
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

from tests.real_decoders import DECODERS, InOnnxRuntime, tokens

T = TypeVar("T")


def _usages() -> list[resource.struct_rusage]:
    return [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]


def cpu_seconds() -> float:
    return sum(usage.ru_utime + usage.ru_stime for usage in _usages())


def peak_mebibytes() -> float:
    return max(usage.ru_maxrss for usage in _usages()) / 1024


def store(given: argparse.Namespace) -> None:
    from onnx_norm.backend import prepare

    prepare(given.folder / DECODERS[given.model], engine=given.engine).save(given.file)


def opener(is_ours: bool, given: argparse.Namespace) -> Callable[[Path], object]:
    """Imports only what one side needs, or the other's would count in its memory."""
    if not is_ours:
        importlib.import_module("onnxruntime")
        return InOnnxRuntime
    import onnx_norm.backend

    if given.stored:
        return lambda _: onnx_norm.backend.load(given.file)
    return functools.partial(onnx_norm.backend.prepare, engine=given.engine)


def decode(is_ours: bool, given: argparse.Namespace) -> tuple[str, list[int]]:
    """Returns the cells of the table, and the tokens."""
    path, open_model = given.folder / DECODERS[given.model], opener(is_ours, given)
    start = cpu_seconds()
    model = open_model(path)
    opening = f"{cpu_seconds() - start:.2f} | {peak_mebibytes():,.0f}"
    following, decoded, seconds = tokens(model, path), [], []
    for _ in range(given.tokens):
        start = cpu_seconds()
        decoded.append(next(following))
        seconds.append(cpu_seconds() - start)
    return f"{opening} | {statistics.median(seconds[1:]):.3f} | {peak_mebibytes():,.0f}", decoded


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=DECODERS)
    parser.add_argument("--engine", help="in place of the default engine of prepare")
    parser.add_argument("--stored", action="store_true", help="load a stored model")
    parser.add_argument("--tokens", type=int, default=12, help="at least 2")
    given = parser.parse_args()
    if given.tokens < 2:
        parser.error("--tokens must be at least 2")
    opening = "Loading" if given.stored else "Compiling"
    print(f"| | {opening}, s | Peak by then, MiB | A token, s | Peak, MiB |")
    print("| --- " * 5 + "|")
    decoded = {}
    with tempfile.TemporaryDirectory() as folder:
        given.file = Path(folder, "model.compiled")
        if given.stored:
            in_new_process(store, given)
        for side in ("ONNX Runtime", "Ours"):
            cells, decoded[side] = in_new_process(decode, side == "Ours", given)
            print(f"| {side} | {cells} |", flush=True)
    print(f"\nTokens:         {decoded['Ours']}\nONNX Runtime's: {decoded['ONNX Runtime']}")
    raise SystemExit(decoded["Ours"] != decoded["ONNX Runtime"])


if __name__ == "__main__":
    main()
