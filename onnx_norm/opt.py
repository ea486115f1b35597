"""`python -m onnx_norm.opt`: run chosen passes on a model and print it, as `mlir-opt` does."""

from __future__ import annotations

import argparse
import logging
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from lowering.common.errors import BindingsError
from onnx_norm import api, pipeline, terminal
from onnx_norm.choices import BACKENDS, BAD_INPUT
from onnx_norm.emit.lowered import Lowered
from onnx_norm.errors import InputError, RefusedError, root_cause
from onnx_norm.files import formats
from onnx_norm.files.read import ModelSource, working_copy
from onnx_norm.files.serialize import Skeleton
from onnx_norm.options import TypeOptions
from onnx_norm.report import Entry, Report
from onnx_norm.rewriter.decisions import TRACE

SEPARATOR = "# -----"
_COMPILED_HERE = ("linalg", "memref", "object", "native")


def main(arguments: Sequence[str] | None = None) -> int:
    given = (parser := _parser()).parse_args(arguments)
    if given.emit != "onnx" and (given.print_after_all or given.passes is not None):
        parser.error("--emit runs its own passes, so it takes no --passes or --print-after-all")
    if given.emit not in _COMPILED_HERE and given.stop_after:
        parser.error(f"--stop-after needs --emit with one of {', '.join(_COMPILED_HERE)}")
    if given.trace:
        TRACE.setLevel(logging.DEBUG)
        TRACE.addHandler(_TracePrinter())
    status = 0
    try:
        for index, source in enumerate(_models(given.model, given.split_input_file)):
            if index:
                print(SEPARATOR)
            if isinstance(source, onnx.ModelProto):
                _comment(f"@{source.graph.name}:")  # For CHECK-LABEL.
            try:
                report, text = _convert(source, given)
            except RefusedError as error:
                report, text, status = error.report, "", 1
            _print_report(report)
            print(text)
    except InputError as error:
        terminal.say(f"error: {error}")
        return BAD_INPUT
    return status


def _models(path: Path, is_split: bool) -> list[ModelSource]:
    if not is_split:
        return [path]
    try:
        parts = re.split(f"^{SEPARATOR}$", path.read_text("utf-8-sig"), flags=re.MULTILINE)
        return [onnx.parser.parse_model(part) for part in parts]
    except (OSError, UnicodeDecodeError, onnx.parser.ParseError) as error:
        raise InputError(f"cannot read {path} as ONNX text: {root_cause(error)}") from error


def _convert(source: ModelSource, given: argparse.Namespace) -> tuple[Report, str]:
    if given.stop_after:
        return _generate_code(source, given)
    if given.emit != "onnx":
        lowered = _lower(source, given)
        return lowered.report, str(lowered)

    def print_after(name: str, model: ir.Model) -> None:
        if given.print_after_all:
            print(f"# After {name}\n{_text(model)}")

    options = TypeOptions.of(**TypeOptions.keywords_in(given))
    outcome = pipeline.run(lambda: working_copy(source), options, given.passes, print_after)
    return outcome.report, _text(outcome.model)


def _lower(source: ModelSource, given: argparse.Namespace) -> Lowered:
    return api.lower(source, given.emit, memory=given.memory, **TypeOptions.keywords_in(given))


def _generate_code(source: ModelSource, given: argparse.Namespace) -> tuple[Report, str]:
    """Lowering itself runs the first stages of a placed module, so the stage is watched for."""
    from lowering.codegen import pipeline as codegen  # Loads MLIR.
    from lowering.codegen.options import CodegenOptions

    texts = []

    def keep_text(stage: str, unit: codegen.Compilation) -> None:
        if stage == given.stop_after:
            texts.append("".join(map(str, unit.modules)))

    with codegen.observed(keep_text):
        lowered = _lower(source, given)
        options = CodegenOptions(optimize=given.emit in ("object", "native"))
        codegen.run(lowered.module, options, given.stop_after)
    return lowered.report, texts[-1]


def _text(model: ir.Model) -> str:
    proto = Skeleton(model).filled()
    return formats.serialized(proto, formats.TEXT).decode(errors="replace")


def _print_report(report: Report) -> None:
    """One line for each entry, as a comment, so that FileCheck can match it whole."""
    kinds: dict[str, Sequence[Entry]] = {
        "change": report.changes,
        "warning": report.warnings,
        "refused": report.refusals,
    }
    for kind, entries in kinds.items():
        for entry in entries:
            where = f"{entry.op_type} at {entry.node}: " if entry.node else ""
            remedy = f". {entry.remedy}" if entry.remedy else ""
            _comment(f"{kind}[{entry.code}]: {where}{entry.reason}{remedy}")


def _comment(text: str) -> None:
    print("#", terminal.printable(text))


class _TracePrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _comment(f"trace: {record.getMessage()}")


def _pass_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip() not in ("", "repair")]
    if unknown := [name for name in names if name not in pipeline.REWRITES]:
        raise argparse.ArgumentTypeError(f"there is no pass {unknown[0]!r}; see --help")
    return names


def _stage_name(text: str) -> str:
    try:
        from lowering.codegen.pipeline import STAGES
    except BindingsError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    if text not in STAGES:
        raise argparse.ArgumentTypeError(f"the stages are {', '.join(STAGES)}")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m onnx_norm.opt", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add(
        "--passes",
        type=_pass_names,
        metavar="A,B",
        help=f"run these after repair, to a fixed point: {', '.join(pipeline.REWRITES)}; "
        "'repair' runs none (default: those of normalize)",
    )
    add("--print-after-all", action="store_true", help="print the model after each pass")
    add("--trace", action="store_true", help="print each rule that fires, and its decision")
    add("--split-input-file", action="store_true", help=f"lines of '{SEPARATOR}' separate models")
    add("--emit", choices=("onnx", *BACKENDS), default="onnx", help="lower, with all the passes")
    add("--memory", type=Path, metavar="FILE", help="the memory file, for memref and object")
    add(
        "--stop-after",
        type=_stage_name,
        metavar="STAGE",
        help="print the module after this stage of code generation, from bufferize to to-llvm",
    )
    TypeOptions.add_flags(add)
    return parser


if __name__ == "__main__":
    sys.exit(main())
