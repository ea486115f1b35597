"""Normalizing and lowering with checked options, as every entry point does."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnx_norm import pipeline, progress
from onnx_norm.emit.lowered import Lowered
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files.read import ModelSource, working_copy
from onnx_norm.options import EmitOptions, TypeOptions
from onnx_norm.passes.dims import example_sizes
from onnx_norm.passes.repair.remainder import WITHHELD
from onnx_norm.report import Code, Refusal, Report

if TYPE_CHECKING:
    from onnx_norm.emit.backend import Backend

_MAY_REST_ON_SIZES = (Code.CANNOT_LOWER, Code.MEMORY)


def normalize(
    load: Callable[[], ir.Model], options: TypeOptions, rewrites: Sequence[str] | None = None
) -> pipeline.Outcome:
    """Runs the passes on the working copy that `load` gives."""
    return pipeline.run(load, _measuring(options), rewrites)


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
    load = functools.partial(working_copy, source)
    try:
        outcome = normalize(load, types)
    except RefusedError as error:
        # The rules may trip over a model that is not normalized. The refusal stands all the same.
        with contextlib.suppress(Exception):
            error.report.refusals += _refusals_of_lowering(load, backend, types, options)
        raise
    with progress.step("Lowering"):
        return Lowered(backend(outcome.model, types, options, outcome.report))


def _refusals_of_lowering(
    load: Callable[[], ir.Model], backend: type[Backend], types: TypeOptions, options: EmitOptions
) -> list[Refusal]:
    """Returns what the back end would refuse once the normalizer's refusals are mended."""
    with progress.step("Looking for other refusals"):
        guessed = example_sizes(load().graph.inputs, types) if backend.static_shapes else {}
        types = replace(_measuring(types), dims={**types.dims, **guessed})
        model, report = pipeline.remainder(load, types), Report()
        with contextlib.suppress(RefusedError):
            backend(model, types, options, report)
    return [
        refusal
        for refusal in report.refusals
        if refusal.op_type != WITHHELD and not (guessed and refusal.code in _MAY_REST_ON_SIZES)
    ]


def _measuring(options: TypeOptions) -> TypeOptions:
    if not options.inputs:
        return options
    from onnx_norm.verification.peaks import measure_peaks  # Imports ONNX Runtime.

    return replace(options, measure_peaks=functools.partial(measure_peaks, options.inputs))
