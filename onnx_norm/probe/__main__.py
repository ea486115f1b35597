"""The probe's command line."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lowering.common.dtypes import STANDARD, type_name
from onnx_norm import terminal
from onnx_norm.choices import BAD_INPUT, INTERRUPTED
from onnx_norm.errors import InputError, OnnxNormError
from onnx_norm.files.atomic import refuse_overwriting, replacing
from onnx_norm.probe.measure import OPERATORS, Measured, Survey, measure, updated
from onnx_norm.runtimes.consumers import CONSUMERS, Consumer, supplied
from onnx_norm.runtimes.supervisor import Worker
from onnx_norm.targets.file import parts_of
from onnx_norm.targets.target import Target
from onnx_norm.targets.writer import as_toml

# onnx-mlir upgrades old opsets before it does anything else, and its releases document no newer.
_DEFAULT_OPSETS = {"onnx-mlir": 22}
# One loads each model into its process for good, and the other's kernels affect each other.
_KEEP_STATE = ("onnx-mlir", "webgpu")
# These take far longer to load a model than to run it, whatever its size.
_DEFAULT_BATCHES = {"onnx-mlir": 8, "webgpu": 8}
_DEFAULT_GENERATED = 8
_TYPES = {type_name(dtype): dtype for dtype in STANDARD}
_BY_HAND = "\n[by_hand"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    if unknown := [op_type for op_type in given.operators if op_type not in OPERATORS]:
        parser.error(f"the probe cannot measure {', '.join(unknown)}")
    try:
        _probe(given)
    except OnnxNormError as error:
        terminal.say(f"error: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _probe(given: argparse.Namespace) -> None:
    consumer: Consumer
    if given.consumer:
        consumer = CONSUMERS[given.consumer]
    elif given.backend:
        consumer = supplied.OnnxBackend(given.backend)
    else:
        consumer = supplied.Command(tuple(given.command))
    name = given.name or given.consumer or given.backend or (given.output or Path("custom")).stem
    path = given.output or Path(f"{name}.toml")
    if not path.absolute().parent.is_dir():
        raise InputError(f"cannot write {path}: there is no such folder")
    refuse_overwriting(path, _input_files(given))
    opset = given.opset or _DEFAULT_OPSETS.get(given.consumer)
    trusted = [_TYPES[each] for each in given.trust]
    batch = given.batch or _DEFAULT_BATCHES.get(given.consumer, 1)
    old, amendments = _old_parts(path, given)
    op_types = given.operators or OPERATORS
    survey = Survey(name, op_types, opset, trusted, given.generated, batch, amendments)
    is_fresh = given.fresh or given.consumer in _KEEP_STATE
    workers = [Worker(consumer, given.timeout, is_fresh=is_fresh) for _ in range(given.jobs)]
    try:
        target = measure(
            workers, survey, functools.partial(_told, len(survey.op_types), given.verbose)
        )
    finally:
        for worker in workers:
            worker.close()
    target = dataclasses.replace(
        target, consumer=given.consumer or "", is_reference=given.consumer == "ort"
    )
    if given.operators:
        target = updated(old, target, given.operators)
    text = as_toml(target) + _hand_edits(path)
    with replacing(path) as file:
        file.write(text.encode())
    terminal.say(f"Wrote {path}")


def _old_parts(path: Path, given: argparse.Namespace) -> tuple[Target, Target]:
    """The measured part of the file that is being replaced, and its amendments, if they count."""
    if path.is_file() and (given.operators or _hand_edits(path)):
        return parts_of(path)
    return Target(""), Target("")


def _hand_edits(path: Path) -> str:
    """Those of the file that is being replaced."""
    old = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    return "".join(old.partition(_BY_HAND)[1:])


def _input_files(given: argparse.Namespace) -> list[Path]:
    """The consumer's own files, as far as the arguments show them."""
    words = given.command or []
    files = [*words, *(word.partition("=")[2] for word in words), *map(shutil.which, words[:1])]
    if given.backend:
        # Only the worker may import it, since that can crash.
        stem = given.backend.replace(".", "/")
        files += [Path(root, stem + end) for root in sys.path for end in (".py", "/__init__.py")]
    return [Path(file) for file in files if file]


def _told(total: int, is_verbose: bool, measured: Iterable[Measured]) -> Iterator[Measured]:
    for index, each in enumerate(measured, 1):
        failed = [finding for finding in each.findings if finding.judgement.failure]
        count = len(each.findings)
        terminal.say(f"[{index}/{total}] {each.op_type}: {count - len(failed)} of {count} right")
        for found in failed if is_verbose else ():
            types = ", ".join(map(type_name, found.types.values()))
            terminal.say(
                f"  {found.label} ({types}; opset {found.opset}): {found.judgement.failure}"
            )
        for found in each.unexplained:
            terminal.say(f"  warning: the limit that keeps out this node is a guess: {found.label}")
        yield each


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of 0 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m onnx_norm.probe",
        description="Measure which operators and types a consumer runs, and write its target file.",
    )
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("consumer", nargs="?", choices=list(CONSUMERS))
    which.add_argument("--backend", metavar="MODULE", help="an ONNX backend module")
    which.add_argument(
        "--command",
        type=shlex.split,
        help="gets a folder with model.onnx and input_N.pb, and writes output_N.pb there",
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE.toml", help="default: NAME.toml")
    add("--name", help="the target's name in reports")
    add(
        "--operators",
        nargs="+",
        default=[],
        metavar="OP",
        help="measure only these, and keep the file's other rows",
    )
    add("--opset", type=int, help="measure only at this opset, and apply that to all")
    add(
        "--generated",
        type=_count,
        default=_DEFAULT_GENERATED,
        metavar="N",
        help="generated nodes for an operator, or more if it has many forms (default: %(default)s)",
    )
    add("--batch", type=_count, metavar="N", help="generated nodes to load as one model")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for one case (default: 60)")
    add("--fresh", action="store_true", help="a new process for each case, if it keeps state")
    add("--jobs", type=int, choices=range(1, 65), default=1, metavar="N", help="cases at a time")
    add(
        "--trust",
        choices=_TYPES,
        action="append",
        default=[],
        metavar="TYPE",
        help="count a case in this type as right if it loads; repeatable",
    )
    add("--verbose", action="store_true", help="list each case that fails, and how")
    return parser


if __name__ == "__main__":
    sys.exit(main())
