"""What the command does, once its arguments are read."""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path
from typing import Any

import onnx_ir as ir

from lowering.common.backends import BACKENDS
from onnx_norm import api, terminal
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files import names
from onnx_norm.files.atomic import refuse_overwriting, replacing, together
from onnx_norm.files.write import as_text, weight_files
from onnx_norm.report import Report
from onnx_norm.results import Lowered, Normalized
from onnx_norm.targets.file import load_target
from onnx_norm.targets.prospects import prospects

DONE, NOT_DONE = 0, 1


def run(given: argparse.Namespace) -> int:
    for path in given.inputs:
        if not path.exists():
            raise InputError(f"--inputs: there is no file or folder {path}")
    output = _output_path(given)
    try:
        result = _convert(given)
    except RefusedError as error:
        _tell(error.report, given)
        _tell_whether_it_runs(error.report, given)
        terminal.say("No model was written.")
        return NOT_DONE
    if given.check:
        _tell(result.report, given)
        _tell_whether_it_runs(result.report, given)
        return NOT_DONE if result.report.changes else DONE
    with together():
        _write(result, output, given)
        if given.plot and isinstance(result, Lowered):
            result.plot(given.plot)
        _tell(result.report, given)
    for path in filter(None, (output, *_headers(given, output), given.plot)):
        terminal.say(f"Wrote {path}")
    if not given.verify:
        return DONE
    outcome = api.verify(
        given.model,
        result,
        inputs=given.inputs,
        seed=given.seed or 0,
        engine=given.engine,
        rtol=given.rtol,
        atol=given.atol,
        timeout=given.timeout,
    )
    terminal.say(outcome.renderable())
    return DONE if outcome else NOT_DONE


def type_keywords(given: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `normalize` or of `lower`, from the flags."""
    keywords = {"target": given.target, "pow": given.pow, "allow": given.allow}
    keywords |= {"dims": dict(given.dim), "ranges": dict(given.range), "shapes": dict(given.shape)}
    keywords |= {
        "floats": given.floats,
        "keep_float32": given.keep_float32,
        "interface": given.interface,
    }
    if given.emit == "onnx":  # Lowering always expands them.
        keywords["expand_domains"] = given.expand_domains
    return keywords


def _convert(given: argparse.Namespace) -> Normalized[ir.Model] | Lowered:
    options = type_keywords(given)
    if given.floats == "float16":
        options["inputs"] = given.inputs
    if given.emit == "onnx":
        return api.normalize(Path(given.model), **options)
    return api.lower(
        given.model,
        given.emit,
        weights=given.weights,
        forbid=given.forbid,
        memory=given.memory,
        entry=given.entry,
        **options,
    )


def _output_path(given: argparse.Namespace) -> Path | None:
    """None stands for standard output."""
    path = Path(given.output or given.model.parent / (given.model.stem + _suffix(given)))
    if (given.output or "").endswith(("/", os.sep)):
        raise InputError(f"cannot write {given.output}: it is a folder. Name a file.")
    inputs = _input_files(given)
    if given.output != "-" and not given.check:
        refuse_overwriting(path, inputs)  # Saving checks the weight files, which it knows by then.
    taken = re.escape(str(path.resolve())) + r"((\.\d+)?\.data)?"
    for header in _headers(given, path):
        refuse_overwriting(header, inputs)
        taken += "|" + re.escape(str(header.resolve()))
    for flag, other in (("--report", given.report), ("--plot", given.plot)):
        if other is None:
            continue
        refuse_overwriting(other, [*inputs, *weight_files(given.model)])
        if not other.absolute().parent.is_dir():
            raise InputError(f"cannot write {other}: there is no such folder")
        if re.fullmatch(taken, str(other.resolve())):
            raise InputError(f"{flag} names another output or its weights. Choose another name.")
        taken += "|" + re.escape(str(other.resolve()))
    if given.emit == "onnx" and names.MLIR in names.implied_contents(path):
        raise InputError(f"{path} is a name for MLIR. Add --emit linalg.")
    return None if given.output == "-" else path


def _suffix(given: argparse.Namespace) -> str:
    if given.emit == "onnx":
        return ".norm.onnx"
    if given.flatbuffer:
        return ".tosa"
    return BACKENDS[given.emit].binary_suffix or f".{given.emit}.mlir"


def _headers(given: argparse.Namespace, output: Path | None) -> list[Path]:
    return [names.header_beside(output)] if output and _suffix(given) == ".o" else []


def _input_files(given: argparse.Namespace) -> list[Path]:
    """What the run may read, other than weights."""
    files = [given.model, Path(given.target), *given.inputs, *filter(None, [given.memory])]
    for folder in given.inputs:
        files += folder.glob("*put_*.pb")
    for folder in (given.model.parent, *given.inputs):
        files += folder.glob("test_data_set_*/*put_*.pb")
    return files


def _write(
    result: Normalized[ir.Model] | Lowered, path: Path | None, given: argparse.Namespace
) -> None:
    if not isinstance(result, Lowered):
        if path is None:
            _print(as_text(result.skeleton()))
        else:
            result.save(path)
    elif path is None:
        _print(result.text(generic=given.generic))
        if not given.generic:
            result.warn_of_short_syntax()
    else:
        result.save(path, generic=given.generic, flatbuffer=given.flatbuffer)


def _print(text: str) -> None:
    if sys.stdout is None:
        raise InputError("cannot write to standard output: it is closed")
    if sys.stdout.isatty():
        text = "".join(terminal.printable(line) + "\n" for line in text.split("\n")[:-1])
    try:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough.
        raise
    except OSError as error:
        raise InputError(f"cannot write to standard output: {error.strerror}") from error


def _tell_whether_it_runs(report: Report, given: argparse.Namespace) -> None:
    if given.check and given.emit == "onnx" and load_target(given.target).operators:
        terminal.say(prospects(report))


def _tell(report: Report, given: argparse.Namespace) -> None:
    if given.report:
        names.warn_if_misnamed(given.report, names.REPORT, report)
    terminal.say(report.renderable())
    if given.report:
        with replacing(given.report) as file:
            file.write(report.to_json().encode())
