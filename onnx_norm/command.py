"""What the command does, once its arguments are read."""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path

import onnx_ir as ir

from onnx_norm import api, progress, terminal
from onnx_norm.choices import DONE, NOT_DONE
from onnx_norm.emit import backend_named
from onnx_norm.emit.lowered import Lowered, backend_of
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files import names
from onnx_norm.files.atomic import refuse_overwriting, replacing, together
from onnx_norm.files.read import working_copy
from onnx_norm.files.write import as_text, weight_files
from onnx_norm.options import EmitOptions, TypeOptions, VerifyOptions
from onnx_norm.report import Report
from onnx_norm.results import Normalized, skeleton_of
from onnx_norm.targets.file import load_target
from onnx_norm.targets.prospects import Answer, Prospects


@progress.shown()
def run(given: argparse.Namespace) -> int:
    given.inputs = given.inputs or []
    for path in given.inputs:
        if not path.exists():
            raise InputError(f"--inputs: there is no file or folder {path}")
    _refuse_what_the_backend_lacks(given)
    verifying = VerifyOptions.keywords_in(given)
    VerifyOptions.of(**verifying)  # A bad value must show before anything is written.
    output = _output_path(given)
    try:
        result = _convert(given)
    except RefusedError as error:
        _tell(error.report, given)
        _tell_whether_it_runs(error.report, given)
        terminal.say("No model was written.")
        return NOT_DONE
    if _only_asks(given):
        _tell(result.report, given)
        runs = _tell_whether_it_runs(result.report, given)
        return DONE if (runs if given.will_it_run else not result.report.changes) else NOT_DONE
    with together():
        _write(result, output, given)
        if given.plot and isinstance(result, Lowered):
            result.plot(given.plot)
        _tell(result.report, given)
    for path in filter(None, (output, *_headers(given, output), given.plot)):
        terminal.say(f"Wrote {path}")
    if not given.verify:
        return DONE
    with progress.step("Verifying"):
        outcome = api.verify(given.model, result, inputs=given.inputs, **verifying)
    terminal.say(outcome.renderable())
    return DONE if outcome else NOT_DONE


def _only_asks(given: argparse.Namespace) -> bool:
    return bool(given.check or given.will_it_run)


def _refuse_what_the_backend_lacks(given: argparse.Namespace) -> None:
    if given.emit == "onnx":
        return
    backend = backend_named(given.emit)
    if (given.flatbuffer or backend.binary_suffix) and (given.generic or given.output == "-"):
        raise InputError("the output is not text, so it goes with neither --generic nor -o -")
    if given.engine:
        backend.engine(given.engine)


def _convert(given: argparse.Namespace) -> Normalized[ir.Model] | Lowered:
    keywords = TypeOptions.keywords_in(given)
    if given.floats != "float16":  # Then the inputs are only for --verify.
        del keywords["inputs"]
    if given.emit == "onnx":
        return api.normalize(Path(given.model), **keywords)
    is_mapped = backend_named(given.emit).packs_weights
    model = working_copy(given.model, mapped=True) if is_mapped else given.model
    return api.lower(model, given.emit, **keywords, **EmitOptions.keywords_in(given))


def _output_path(given: argparse.Namespace) -> Path | None:
    """None stands for standard output."""
    path = Path(given.output or given.model.parent / (given.model.stem + _suffix(given)))
    if (given.output or "").endswith(("/", os.sep)):
        raise InputError(f"cannot write {given.output}: it is a folder. Name a file.")
    inputs = _input_files(given)
    if given.output != "-" and not _only_asks(given):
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
    return backend_named(given.emit).binary_suffix or f".{given.emit}.mlir"


def _headers(given: argparse.Namespace, output: Path | None) -> list[Path]:
    return [names.header_beside(output)] if output and _suffix(given) == ".o" else []


def _input_files(given: argparse.Namespace) -> list[Path]:
    """What the run may read, other than weights."""
    files = [given.model, *given.inputs, *map(Path, filter(None, [given.target, given.memory]))]
    for folder in given.inputs:
        files += folder.glob("*put_*.pb")
    for folder in (given.model.parent, *given.inputs):
        files += folder.glob("test_data_set_*/*put_*.pb")
    return files


def _write(
    result: Normalized[ir.Model] | Lowered, path: Path | None, given: argparse.Namespace
) -> None:
    if path is None:
        with progress.step("Printing"):
            text = _text(result, given)
        _print(text)
        return
    with progress.step("Writing"):
        if isinstance(result, Lowered):
            result.save(path, generic=given.generic, flatbuffer=given.flatbuffer)
        else:
            result.save(path)


def _text(result: Normalized[ir.Model] | Lowered, given: argparse.Namespace) -> str:
    if not isinstance(result, Lowered):
        return as_text(skeleton_of(result))
    backend_of(result).warn_of_text(generic=given.generic)
    return result.text(generic=given.generic)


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


def _tell_whether_it_runs(report: Report, given: argparse.Namespace) -> bool:
    if given.emit != "onnx":
        return not report.refusals
    prospects = Prospects.of(report)
    if given.will_it_run or (given.check and given.target and load_target(given.target).operators):
        terminal.say(str(prospects))
    return prospects.answer is Answer.RUNS


def _tell(report: Report, given: argparse.Namespace) -> None:
    if given.report:
        names.warn_if_misnamed(given.report, names.REPORT, report)
    terminal.say(report.renderable())
    if given.report:
        with replacing(given.report) as file:
            file.write(report.to_json().encode())
