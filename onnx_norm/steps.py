"""Normalizing and lowering with checked options, as every entry point does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnx_norm import pipeline, progress
from onnx_norm.emit.lowered import Lowered
from onnx_norm.errors import InputError
from onnx_norm.files.read import ModelSource, working_copy
from onnx_norm.options import EmitOptions, TypeOptions

if TYPE_CHECKING:
    from onnx_norm.emit.backend import Backend


def normalize(
    load: Callable[[], ir.Model], options: TypeOptions, rewrites: Sequence[str] | None = None
) -> pipeline.Outcome:
    """Runs the passes on the working copy that `load` gives."""
    if options.inputs:
        from onnx_norm.verification.peaks import measure_peaks  # Imports ONNX Runtime.

        options = replace(options, measure_peaks=functools.partial(measure_peaks, options.inputs))
    return pipeline.run(load, options, rewrites)


def lower(
    source: ModelSource, backend: type[Backend], types: TypeOptions, options: EmitOptions
) -> Lowered:
    backend.check(options)
    if types.floats is not None and options.weights == "arguments":
        raise InputError(
            "--floats converts the weights, which --weights arguments leaves in their files. "
            "Normalize first, and lower the result."
        )
    types = replace(types, backend=backend)
    outcome = normalize(lambda: working_copy(source), types)
    with progress.step("Lowering"):
        return Lowered(backend(outcome.model, types, options, outcome.report))
