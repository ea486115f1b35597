"""The probe's command line."""

from __future__ import annotations

import argparse
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import track

from onnx_norm import terminal
from onnx_norm.choices import BAD_INPUT, INTERRUPTED
from onnx_norm.errors import InputError, OnnxNormError
from onnx_norm.files.atomic import refuse_overwriting, replacing
from onnx_norm.probe import consumers
from onnx_norm.probe.cells import Cell
from onnx_norm.probe.measure import measure
from onnx_norm.probe.samples import SAMPLES
from onnx_norm.probe.worker import Worker
from onnx_norm.targets.file import as_toml

_KNOWN: dict[str, consumers.Consumer] = {
    "ort": consumers.OnnxRuntime(),
    "onnx-mlir": consumers.OnnxMlir(),
}
# onnx-mlir takes seconds for a cell, and upgrades old opsets before it does anything else.
_DEFAULT_OPSETS = {"onnx-mlir": 21}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    if unknown := [op_type for op_type in given.operators if op_type not in SAMPLES]:
        parser.error(f"there is no sample of {', '.join(unknown)}")
    try:
        _probe(given)
    except OnnxNormError as error:
        terminal.say(f"error: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _probe(given: argparse.Namespace) -> None:
    if given.consumer:
        consumer = _KNOWN[given.consumer]
    elif given.backend:
        consumer = consumers.Backend(given.backend)
    else:
        consumer = consumers.Command(tuple(given.command))
    name = given.name or given.consumer or given.backend or (given.output or Path("custom")).stem
    path = given.output or Path(f"{name}.toml")
    if not path.absolute().parent.is_dir():
        raise InputError(f"cannot write {path}: there is no such folder")
    refuse_overwriting(path, _input_files(given))
    worker = Worker(consumer, given.timeout)
    try:
        opset = given.opset or _DEFAULT_OPSETS.get(given.consumer)
        target = measure(worker, name, given.operators or sorted(SAMPLES), opset, _with_progress)
    finally:
        worker.stop()
    with replacing(path) as file:
        file.write(as_toml(target).encode())
    terminal.say(f"Wrote {path}")


def _input_files(given: argparse.Namespace) -> list[Path]:
    """The consumer's own files, as far as the arguments show them."""
    words = given.command or []
    files = [*words, *(word.partition("=")[2] for word in words), *map(shutil.which, words[:1])]
    if given.backend:
        # Only the worker may import it, since that can crash.
        stem = given.backend.replace(".", "/")
        files += [Path(root, stem + end) for root in sys.path for end in (".py", "/__init__.py")]
    return [Path(file) for file in files if file]


def _with_progress(planned: Sequence[Cell]) -> Iterable[Cell]:
    console = Console(stderr=True)
    if console.is_terminal:
        yield from track(planned, "Measuring", console=console)
        return
    for index, cell in enumerate(planned):  # A log has no use for a bar.
        if not index or cell.op_type != planned[index - 1].op_type:
            terminal.say(f"[{index}/{len(planned)}] {cell.op_type}")
        yield cell


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m onnx_norm.probe",
        description="Measure which operators and types a consumer runs, and write its target file.",
    )
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("consumer", nargs="?", choices=list(_KNOWN))
    which.add_argument("--backend", metavar="MODULE", help="an ONNX backend module")
    which.add_argument(
        "--command",
        type=shlex.split,
        help="gets a folder with model.onnx and input_N.pb, and writes output_N.pb there",
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE.toml", help="default: NAME.toml")
    add("--name", help="the target's name in reports")
    add("--operators", nargs="+", default=[], metavar="OP", help="measure only these")
    add("--opset", type=int, help="measure only at this opset, and apply that to all")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for one cell (default: 60)")
    return parser


if __name__ == "__main__":
    sys.exit(main())
