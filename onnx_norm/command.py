"""What the command does, once its arguments are read."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnx_norm import api, terminal
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files.atomic import replacing
from onnx_norm.files.write import as_text
from onnx_norm.report import Report
from onnx_norm.results import Lowered, Normalized

DONE, NOT_DONE = 0, 1


def run(given: argparse.Namespace) -> int:
    for path in given.inputs:
        if not path.is_file():
            raise InputError(f"--inputs: there is no file {path}")
    try:
        result = _convert(given)
    except RefusedError as error:
        _tell(error.report, given)
        terminal.say("No model was written.")
        return NOT_DONE
    if given.check:
        _tell(result.report, given)
        return NOT_DONE if result.report.changes else DONE
    written = _write(result, given)
    _tell(result.report, given)
    if written:
        terminal.say(f"Wrote {written}")
    if not given.verify:
        return DONE
    outcome = api.verify(given.model, result, inputs=given.inputs)
    terminal.say(outcome.renderable())
    return DONE if outcome else NOT_DONE


def _convert(given: argparse.Namespace) -> Normalized[ir.Model] | Lowered:
    options: dict[str, Any] = {"target": given.target, "pow": given.pow, "allow": given.allow}
    if given.emit == "onnx":
        return api.normalize(Path(given.model), dims=dict(given.dim), **options)
    return api.lower(given.model, given.emit, dims=dict(given.dim), **options)


def _write(result: Normalized[ir.Model] | Lowered, given: argparse.Namespace) -> Path | None:
    if given.output == "-":
        text = (
            result.text(generic=given.generic)
            if isinstance(result, Lowered)
            else as_text(result.model)
        )
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
        return None
    suffix = ".norm.onnx" if given.emit == "onnx" else f".{given.emit}.mlir"
    path = Path(given.output or given.model.with_suffix(suffix))
    if isinstance(result, Lowered):
        result.save(path, generic=given.generic)
    else:
        result.save(path)
    return path


def _tell(report: Report, given: argparse.Namespace) -> None:
    terminal.say(terminal.report_table(report))
    if given.report:
        with replacing(given.report) as file:
            file.write(report.to_json().encode())
