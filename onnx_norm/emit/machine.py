"""The machine that the options name, for the back ends that make machine code."""

from __future__ import annotations

import dataclasses

from lowering.codegen import processors
from lowering.codegen.machine import Machine
from lowering.common.errors import RunError
from onnx_norm.emit.lowered import Lowered, backend_of
from onnx_norm.errors import InputError
from onnx_norm.options import EmitOptions
from onnx_norm.report import Report


def machine_of(options: EmitOptions) -> Machine:
    try:
        return processors.machine_for(options.triple, options.cpu)
    except RunError as error:
        raise InputError(str(error)) from error


def runnable_here(lowered: Lowered, notes: list[str]) -> Lowered:
    """For a module whose code this machine cannot run, the same model lowered for this machine."""
    backend = backend_of(lowered)
    if backend.options.triple is None and backend.options.cpu is None:
        return lowered
    try:
        processors.require_runnable(machine_of(backend.options))
    except RunError as error:
        notes.append(f"What ran is the model compiled for this machine, since {error}.")
        options = dataclasses.replace(backend.options, triple=None, cpu=None)
        return Lowered(type(backend)(backend.model, backend.types, options, Report()))
    return lowered
