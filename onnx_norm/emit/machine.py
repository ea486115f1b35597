"""The machine that the options name, for the back ends that make machine code."""

from __future__ import annotations

from lowering.codegen import processors
from lowering.codegen.machine import Machine
from lowering.common.errors import RunError
from onnx_norm.errors import InputError
from onnx_norm.options import EmitOptions


def machine_of(options: EmitOptions) -> Machine:
    try:
        return processors.machine_for(options.triple, options.cpu)
    except RunError as error:
        raise InputError(str(error)) from error
