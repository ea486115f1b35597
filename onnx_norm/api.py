"""The public functions."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Unpack, overload

import onnx
import onnx_ir as ir

from onnx_norm import steps
from onnx_norm.emit import backend_named
from onnx_norm.emit.lowered import Lowered, backend_of
from onnx_norm.errors import InputError
from onnx_norm.files.exporter import ExportedProgram, is_program, with_model
from onnx_norm.files.read import ModelSource, working_copy
from onnx_norm.options import (
    EmitOptions,
    Inputs,
    LowerKeywords,
    TypeKeywords,
    TypeOptions,
    VerifyKeywords,
    VerifyOptions,
)
from onnx_norm.results import Normalized

if TYPE_CHECKING:
    from onnx_norm.verification.comparison import Verification


@overload
def normalize(
    model: onnx.ModelProto, target: str | os.PathLike[str] = ..., **keywords: Unpack[TypeKeywords]
) -> Normalized[onnx.ModelProto]: ...


@overload
def normalize(
    model: str | os.PathLike[str] | ir.Model,
    target: str | os.PathLike[str] = ...,
    **keywords: Unpack[TypeKeywords],
) -> Normalized[ir.Model]: ...


@overload
def normalize(
    model: ExportedProgram, target: str | os.PathLike[str] = ..., **keywords: Unpack[TypeKeywords]
) -> Normalized[ExportedProgram]: ...


def normalize(
    model: ModelSource,
    target: str | os.PathLike[str] = "portable",
    **keywords: Unpack[TypeKeywords],
) -> Normalized[Any]:
    """Resolves the model's element types for `target`. The given model is left as it is.

    The keywords are the command's flags: `dims`, `shapes` and `ranges` state facts by name, `allow`
    accepts changes that can alter results, and `floats` is one type for the whole model.
    docs/interface.md has them all.
    Raises `RefusedError`, with every reason, if that cannot be done with the same results.
    """
    outcome = steps.normalize(
        lambda: working_copy(model), TypeOptions.of(target=target, **keywords)
    )
    if isinstance(model, onnx.ModelProto):
        return Normalized(outcome.skeleton.filled(), outcome)
    if is_program(model):
        return Normalized(with_model(model, outcome.model), outcome)
    return Normalized(outcome.model, outcome)


def lower(model: ModelSource, to: str = "linalg", **keywords: Unpack[LowerKeywords]) -> Lowered:
    """Normalizes the model, and translates it to a module of upstream MLIR dialects.

    It takes the keywords of `normalize`, and four more. `entry` names the function. With
    `weights="arguments"`, weights in external files stay there, and the function takes them.
    `forbid` names TOSA extensions, or "float", that the module must do without. `memory` is the
    file that describes the spaces for `to="memref"` or `to="object"`.
    """
    others = dict(keywords)
    options = EmitOptions.taken_from(others)
    return steps.lower(model, backend_named(to), TypeOptions.of(**others), options)


def verify(
    model: ModelSource,
    result: Normalized[Any] | Lowered | None = None,
    *,
    inputs: Inputs = (),
    **keywords: Unpack[VerifyKeywords],
) -> Verification:
    """Runs `model` and `result`, which is by default `normalize(model)`, and compares them.

    `inputs` are `.npz` files, `test_data_set_N` folders or mappings of arrays by name. Without any,
    they are the test data beside the model, or are generated from `seed`. Tolerances follow the
    types, unless `rtol` and `atol` are given.
    MLIR runs in `engine`: by default the JIT or, for a big model, IREE if it is installed.
    StableHLO runs in XLA or else in IREE.
    `timeout` is the most seconds for one call of either side; the default grows with the weights.
    The outcome is true if the two agree, and its `str()` is a table of the errors.
    """
    from onnx_norm.verification.run import run  # Imports ONNX Runtime.

    options = VerifyOptions.of(**keywords)
    if options.engine is not None:
        if not isinstance(result, Lowered):
            raise InputError("engine runs MLIR, so it needs a result of lower")
        backend_of(result).engine(options.engine)
    return run(model, normalize(model) if result is None else result, inputs, options)
