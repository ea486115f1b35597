"""A placed module that is saved as an object file, with a C header beside it."""

from __future__ import annotations

import functools
from pathlib import Path

import onnx_ir as ir

from lowering.codegen import header, names
from lowering.codegen.builder import FlatWeightsBuilder
from lowering.codegen.program import Program
from lowering.common.backends import OBJECT_ATTRIBUTE
from lowering.common.errors import RunError
from lowering.core.weights import Weights
from lowering.mlir.bindings import Module, mlir
from lowering.mlir.signature import arenas, ports
from onnx_norm.emit import memref
from onnx_norm.emit.request import Emitted, Request
from onnx_norm.errors import InputError
from onnx_norm.files import atomic
from onnx_norm.files.names import header_beside
from onnx_norm.report import Report


def emit_module(request: Request, model: ir.Model, report: Report, weights: Weights) -> Emitted:
    if request.entry is not None and names.is_taken(request.entry):
        raise InputError(f"--entry: C already has a use for '{request.entry}'. Choose another.")
    module, plan, _ = memref.emit_module(request, model, report, weights, FlatWeightsBuilder)
    module.operation.attributes[OBJECT_ATTRIBUTE] = mlir.UnitAttr.get(module.context)
    return Emitted(module, plan, functools.partial(_save, module, request.entry))


def _save(module: Module, entry: str | None, path: Path) -> None:
    header_path, function = header_beside(path), entry or names.function_name(path.stem)
    _refuse_foreign_header(header_path)
    try:
        program = Program(module, function)
    except RunError as error:
        raise InputError(str(error)) from error
    text = header.header(function, *ports(module), arenas(module), program.failures)
    with atomic.together():
        with atomic.replacing(path) as file:
            program.write(file)
        with atomic.replacing(header_path) as file:
            file.write(text.encode())


def _refuse_foreign_header(path: Path) -> None:
    """The user named only the object file, and may have a header of their own by this name."""
    with atomic.writing(path):
        if path.is_file() and not header.BANNER.encode().startswith(path.read_bytes()[:24]):
            raise InputError(
                f"cannot write {path}: it is not a header that onnx_norm wrote. "
                "Move it, or give the object file another name."
            )
