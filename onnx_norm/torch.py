"""`torch.onnx.export`, with results that match PyTorch's. Needs the extra `torch`."""

from __future__ import annotations

import dataclasses
import io
import os
from collections.abc import Iterable, Mapping
from typing import Any

import onnx
import onnx_ir as ir

from onnx_norm import pipeline
from onnx_norm.analysis.facts import TRAINED
from onnx_norm.errors import InputError, MismatchError
from onnx_norm.files.read import working_copy
from onnx_norm.options import Options, StatedRanges
from onnx_norm.passes.sequences import resolve_sequences
from onnx_norm.passes.simplify import simplify
from onnx_norm.report import Change, Code, Grade, Report
from onnx_norm.results import Normalized
from onnx_norm.types.elements import Array

try:
    import onnxscript  # noqa: F401  (the exporter needs it, and would say so only later)
    import torch
    from torch.utils import _pytree as pytree
except ModuleNotFoundError as error:
    raise ImportError(f"{error}. Install onnx_norm with its extra 'torch'.") from None

__all__ = ["Program", "export"]

# The exporter translates to no older opset, and its way down fails on a graph with type faults.
_EXPORTERS_FIRST_OPSET = 18


class Program(torch.onnx.ONNXProgram):
    """An `ONNXProgram` with `report` and, after `verify=True`, `verification`."""

    report: Report
    verification: Any = None

    def optimize(self) -> None:
        """Does nothing: the exporter's optimizer can change results, and the graph is tidy."""


def export(
    model: Any,
    args: Any = (),
    f: str | os.PathLike[str] | io.BytesIO | None = None,
    *,
    target: str | os.PathLike[str] = "portable",
    pow: str = "ort",
    allow: Iterable[str] = (),
    ranges: StatedRanges | None = None,
    optimize: bool = True,
    verify: bool = False,
    **keywords: Any,
) -> Program:
    """Takes the arguments of `torch.onnx.export`, and those of `onnx_norm.normalize`.

    Raises `RefusedError` if the types cannot be settled for `target`, and with `verify`,
    `MismatchError` if the result is not shown to agree with eager. Then no file is written.
    """
    options = Options.of(target, pow, allow, None, ranges)
    if not keywords.pop("dynamo", True):
        raise InputError("only the dynamo exporter records PyTorch's types; leave out dynamo=False")
    if opset := keywords.get("opset_version"):
        keywords["opset_version"] = max(opset, _EXPORTERS_FIRST_OPSET)
        options = _at_opset(options, opset)
    args = (args,) if isinstance(args, torch.Tensor) else args
    exported = torch.onnx.export(model, args, dynamo=True, optimize=False, **keywords)
    assert exported is not None
    saving = {
        "include_initializers": keywords.get("export_params", True),
        "keep_initializers_as_inputs": keywords.get("keep_initializers_as_inputs", False),
        "external_data": keywords.get("external_data", True),
    }
    keeps_weights = saving["keep_initializers_as_inputs"] or not saving["include_initializers"]
    result = _normalized(exported, options, optimize=optimize, keeps_weights=keeps_weights)
    program = Program(result.model, exported.exported_program)
    program.report = result.report
    if verify:
        program.verification = _verified(result, model, args, keywords.get("kwargs") or {})
    if isinstance(f, io.BytesIO):
        onnx.save(program.model_proto, f)
    elif f is not None:
        program.save(f, **saving)
    return program


def _at_opset(options: Options, opset: int) -> Options:
    """The opset that was asked for, or the nearest that the target reads."""
    first, last = options.target.opsets
    nearest = min(max(opset, first), last)
    return dataclasses.replace(
        options, target=dataclasses.replace(options.target, opsets=(nearest, nearest))
    )


def _normalized(
    exported: Any, options: Options, *, optimize: bool, keeps_weights: bool
) -> Normalized[ir.Model]:
    def load() -> ir.Model:
        model = working_copy(exported)
        for value in model.graph.initializers.values() if keeps_weights else ():
            value.meta[TRAINED] = True  # The caller will supply it, so it must not be folded.
        return model

    passes = (resolve_sequences, simplify, *pipeline.PASSES) if optimize else pipeline.PASSES
    model, report, skeleton = pipeline.run(load, options, passes)
    if optimize:
        reason = f"{exported.model.graph.num_nodes()} nodes became {model.graph.num_nodes()}"
        report.changes.append(Change(code=Code.TIDIED, reason=reason, grade=Grade.ROUNDING))
    return Normalized(model, report, skeleton)


def _verified(
    result: Normalized[ir.Model], model: Any, args: Any, kwargs: Mapping[str, Any]
) -> Any:
    from onnx_norm.verification.run import run  # Imports ONNX Runtime.
    from onnx_norm.verification.verifier import Settings

    if isinstance(model, torch.export.ExportedProgram):
        (args, kwargs), model = (
            (args, kwargs) if args or kwargs else model.example_inputs,
            model.module(),
        )
    elif args and isinstance(args[-1], dict) and not kwargs:  # As the exporter reads them.
        *args, kwargs = args
    graph = result.model.graph
    feeds = _arrays((args, kwargs))
    with torch.no_grad():  # On copies, since a model may write to its inputs.
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        answers = _arrays(model(*args, **kwargs))
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    if (len(feeds), len(answers)) != (len(inputs), len(graph.outputs)):
        raise InputError("verify=True cannot match the model's tensors to the graph's")
    case = {f"in:{value.name}": array for value, array in zip(inputs, feeds, strict=True)}
    case |= {f"out:{value.name}": y for value, y in zip(graph.outputs, answers, strict=True)}
    outcome = run(result.model, result, case, Settings(answers_from="PyTorch eager"))
    if not outcome:
        raise MismatchError(outcome)
    return outcome


def _arrays(nested: Any) -> list[Array]:
    """The tensors in it, as the exporter passes them."""
    tensors = [leaf for leaf in pytree.tree_leaves(nested) if isinstance(leaf, torch.Tensor)]
    real = [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in tensors]
    return [ir.tensor(x.detach().cpu().clone()).numpy() for x in real]
