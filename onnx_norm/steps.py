"""Normalizing and lowering with checked options, as every entry point does."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import onnx_ir as ir

from lowering.common.errors import DEPENDS_ON_DATA
from lowering.common.graphs import all_graphs, subgraphs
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
        original = load()
        guessed = example_sizes(original.graph.inputs, types) if backend.static_shapes else {}
        types = _measuring(types)
        found = _refusals_of_remainder(
            load, backend, replace(types, dims={**types.dims, **guessed}), options
        )
        doubtful = _may_rest_on_sizes(found, original) if guessed else []
        # Without the guesses, only the nodes that no open size reaches are tried.
        certain = _refusals_of_remainder(load, backend, types, options) if doubtful else []
    return [refusal for refusal in found if refusal not in doubtful or refusal in certain]


def _refusals_of_remainder(
    load: Callable[[], ir.Model], backend: type[Backend], types: TypeOptions, options: EmitOptions
) -> list[Refusal]:
    model, report = pipeline.remainder(load, types), Report()
    with contextlib.suppress(RefusedError):
        backend(model, types, options, report)
    return [refusal for refusal in report.refusals if refusal.op_type != WITHHELD]


def _may_rest_on_sizes(refusals: list[Refusal], model: ir.Model) -> list[Refusal]:
    """A NonZero is refused at any size, unless other sizes may never take its branch."""
    branches = any(any(subgraphs(node)) for graph in all_graphs(model) for node in graph)
    return [
        refusal
        for refusal in refusals
        if refusal.code in (Code.CANNOT_LOWER, Code.MEMORY)
        and (branches or DEPENDS_ON_DATA not in refusal.reason)
    ]


def _measuring(options: TypeOptions) -> TypeOptions:
    if not options.inputs:
        return options
    from onnx_norm.verification.peaks import measure_peaks  # Imports ONNX Runtime.

    return replace(options, measure_peaks=functools.partial(measure_peaks, options.inputs))
