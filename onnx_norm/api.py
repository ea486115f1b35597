"""The public functions."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import onnx
import onnx_ir as ir

from lowering.common.backends import BACKENDS
from onnx_norm import pipeline
from onnx_norm.choices import TOSA_FEATURES, WEIGHT_MODES
from onnx_norm.emit import emit
from onnx_norm.emit.request import Request
from onnx_norm.errors import InputError
from onnx_norm.files.exporter import ExportedProgram, is_program, with_model
from onnx_norm.files.read import ModelSource, working_copy
from onnx_norm.options import (
    Options,
    StatedRanges,
    StatedShapes,
    names_of,
    require_choice,
    require_engine,
    require_flag,
)
from onnx_norm.results import Lowered, Normalized

if TYPE_CHECKING:
    from onnx_norm.verification.comparison import Verification
    from onnx_norm.verification.inputs.cases import Inputs

_ENTRY = re.compile(r"[A-Za-z]\w*", re.ASCII)


@overload
def normalize(
    model: onnx.ModelProto,
    target: str | os.PathLike[str] = ...,
    *,
    pow: str = ...,
    allow: Iterable[str] = ...,
    dims: Mapping[str, int] | None = ...,
    ranges: StatedRanges | None = ...,
    shapes: StatedShapes | None = ...,
    expand_domains: bool = ...,
    floats: str | None = ...,
    keep_float32: Iterable[str] = ...,
    inputs: Inputs = ...,
    interface: Iterable[str] = ...,
) -> Normalized[onnx.ModelProto]: ...


@overload
def normalize(
    model: str | os.PathLike[str] | ir.Model,
    target: str | os.PathLike[str] = ...,
    *,
    pow: str = ...,
    allow: Iterable[str] = ...,
    dims: Mapping[str, int] | None = ...,
    ranges: StatedRanges | None = ...,
    shapes: StatedShapes | None = ...,
    expand_domains: bool = ...,
    floats: str | None = ...,
    keep_float32: Iterable[str] = ...,
    inputs: Inputs = ...,
    interface: Iterable[str] = ...,
) -> Normalized[ir.Model]: ...


@overload
def normalize(
    model: ExportedProgram,
    target: str | os.PathLike[str] = ...,
    *,
    pow: str = ...,
    allow: Iterable[str] = ...,
    dims: Mapping[str, int] | None = ...,
    ranges: StatedRanges | None = ...,
    shapes: StatedShapes | None = ...,
    expand_domains: bool = ...,
    floats: str | None = ...,
    keep_float32: Iterable[str] = ...,
    inputs: Inputs = ...,
    interface: Iterable[str] = ...,
) -> Normalized[ExportedProgram]: ...


def normalize(
    model: ModelSource,
    target: str | os.PathLike[str] = "portable",
    *,
    pow: str = "ort",
    allow: Iterable[str] = (),
    dims: Mapping[str, int] | None = None,
    ranges: StatedRanges | None = None,
    shapes: StatedShapes | None = None,
    expand_domains: bool = False,
    floats: str | None = None,
    keep_float32: Iterable[str] = (),
    inputs: Inputs = (),
    interface: Iterable[str] = (),
) -> Normalized[Any]:
    """Resolve the model's element types for `target`. The given model is left as it is.

    `floats` is one type for the whole model, and `interface` says which inputs and outputs may
    change theirs. For float16, the model runs on `inputs` to show which values do not fit.
    Raises `RefusedError`, with every reason, if that cannot be done with the same results.
    """
    options = Options.of(
        target,
        pow,
        allow,
        dims,
        ranges,
        shapes,
        expand_domains,
        floats=floats,
        keep_float32=keep_float32,
        interface=interface,
    )
    options = measuring(options, inputs)
    normalized, report, skeleton, terms = _run(model, options)
    if isinstance(model, onnx.ModelProto):
        return Normalized(skeleton.filled(), report, skeleton, terms)
    if is_program(model):
        return Normalized(with_model(model, normalized), report, skeleton, terms)
    return Normalized(normalized, report, skeleton, terms)


def lower(
    model: ModelSource,
    to: str = "linalg",
    *,
    target: str | os.PathLike[str] = "portable",
    pow: str = "ort",
    allow: Iterable[str] = (),
    dims: Mapping[str, int] | None = None,
    ranges: StatedRanges | None = None,
    shapes: StatedShapes | None = None,
    weights: str = "embedded",
    forbid: Iterable[str] = (),
    memory: str | os.PathLike[str] | None = None,
    floats: str | None = None,
    keep_float32: Iterable[str] = (),
    inputs: Inputs = (),
    interface: Iterable[str] = (),
    entry: str | None = None,
) -> Lowered:
    """Normalize the model, and translate it to a module of upstream MLIR dialects.

    With `weights="arguments"`, weights in external files stay there, and `@main` takes them.
    `forbid` names TOSA extensions, or "float", that the module must do without.
    `memory` is the file that
    describes the spaces for `to="memref"` or `to="object"`. `entry` names the function.
    """
    require_choice("to", to, BACKENDS)
    require_choice("weights", weights, WEIGHT_MODES)
    backend = BACKENDS[to]
    forbidden = sorted(names_of("forbid", forbid))
    if memory is not None:
        require_flag("memory", backend)
    if forbidden:
        require_flag("forbid", backend)
    if entry is not None and not (isinstance(entry, str) and _ENTRY.fullmatch(entry)):
        raise InputError(
            f"entry must be ASCII letters, digits and _, and start with a letter; got {entry!r}"
        )
    for extension in forbidden:
        require_choice("forbid", extension, TOSA_FEATURES)
    options = Options.of(
        target,
        pow,
        allow,
        dims,
        ranges,
        shapes,
        floats=floats,
        keep_float32=keep_float32,
        interface=interface,
    )
    if floats is not None and weights == "arguments":
        raise InputError(
            "--floats converts the weights, which --weights arguments leaves in their files. "
            "Normalize first, and lower the result."
        )
    options = dataclasses.replace(measuring(options, inputs), backend=backend)
    normalized, report, *_ = _run(model, options, pipeline.LOWER)
    memory_file = None if memory is None else Path(memory)
    request = Request(backend, options, weights == "arguments", forbidden, memory_file, entry)
    return emit(request, normalized, report)


def verify(
    model: ModelSource,
    result: Normalized[Any] | Lowered | None = None,
    *,
    inputs: Inputs = (),
    seed: int = 0,
    engine: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
) -> Verification:
    """Run `model` and `result`, which is by default `normalize(model)`, and compare them.

    `inputs` are `.npz` files, `test_data_set_N` folders or mappings of arrays by name. Without any,
    they are the test data beside the model, or are generated. Tolerances follow the types, unless
    `rtol` and `atol` are given.
    MLIR runs in `engine`: by default the JIT or, for a big model, IREE if it is installed.
    StableHLO runs in XLA or else in IREE.
    `timeout` is the most seconds for one call of either side; the default grows with the weights.
    The outcome is true if the two agree, and its `str()` is a table of the errors.
    """
    from onnx_norm.verification.run import run  # Imports ONNX Runtime.
    from onnx_norm.verification.settings import Settings

    if engine is not None:
        if not isinstance(result, Lowered):
            raise InputError("engine runs MLIR, so it needs a result of lower")
        require_engine(engine, result.origin.backend)
    if not hasattr(seed, "__index__"):
        raise InputError(f"seed must be a whole number, not {seed!r}")
    for name, number in (("seed", seed), ("rtol", rtol), ("atol", atol), ("timeout", timeout)):
        if number is not None and not (isinstance(number, Real) and float(number) >= 0):
            raise InputError(f"{name} must be 0 or more, not {number!r}")
    settings = Settings(seed, engine, rtol, atol, timeout)
    return run(model, normalize(model) if result is None else result, inputs, settings)


def measuring(options: Options, inputs: Inputs) -> Options:
    """For this package's own use."""
    sources = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else list(inputs)
    if not sources:
        return options
    from onnx_norm.verification.peaks import measure_peaks  # Imports ONNX Runtime.

    return dataclasses.replace(options, measure_peaks=functools.partial(measure_peaks, sources))


def _run(
    source: ModelSource, options: Options, passes: Sequence[str] = pipeline.NORMALIZE
) -> pipeline.Outcome:
    return pipeline.run(lambda: working_copy(source), options, passes)
