"""`torch.onnx.export`, with results that match PyTorch's. Needs the extra `torch`."""

from __future__ import annotations

import dataclasses
import inspect
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from lowering.common.dtypes import FLOAT16, Array
from lowering.common.graphs import defined_values, nested_graphs
from onnx_norm import pipeline, steps
from onnx_norm.analysis.facts import TRAINED
from onnx_norm.errors import InputError
from onnx_norm.files import atomic
from onnx_norm.files.read import working_copy
from onnx_norm.options import TypeOptions, VerifyOptions
from onnx_norm.passes.canonicalize.reshapes import FRESH_EXPORT
from onnx_norm.report import Change, Code, Grade, Report
from onnx_norm.results import Normalized
from onnx_norm.rewriter.workspace import Names
from onnx_norm.types.elements import convert, is_exact_in
from onnx_norm.verification.comparison import MismatchError

try:
    import onnxscript  # noqa: F401  (the exporter needs it, and would say so only later)
    import torch
    from torch.export.graph_signature import ConstantArgument, InputKind
    from torch.utils import _pytree as pytree
except ModuleNotFoundError as error:
    raise ImportError(f"{error}. Install onnx_norm with its extra 'torch'.") from None

__all__ = ["Program", "export"]

# The exporter translates to no older opset, and its way down fails on a graph with type faults.
_EXPORTERS_FIRST_OPSET = 18
_UNMATCHED = "cannot match the model's tensors to the graph's, to run it on them"


class Program(torch.onnx.ONNXProgram):
    """An `ONNXProgram` with `report` and, after `verify=True`, `verification`."""

    report: Report
    verification: Any = None

    def optimize(self) -> None:
        """Does nothing: the exporter's optimizer can change results, and the graph is tidy."""

    def save(self, destination: str | os.PathLike[str], **keywords: Any) -> None:
        """As the exporter's, but an error leaves an earlier model and its weights as they were."""
        if not isinstance(destination, str | os.PathLike):
            return super().save(destination, **keywords)
        with atomic.replacing_by_name(Path(destination)) as path:
            return super().save(path, **keywords)


def export(
    model: Any,
    args: Any = (),
    f: str | os.PathLike[str] | io.BytesIO | None = None,
    *,
    optimize: bool = True,
    verify: bool = False,
    **keywords: Any,
) -> Program:
    """Takes the arguments of `torch.onnx.export`, and those of `onnx_norm.normalize`.

    For float16, `inputs` are by default the example's own.
    Raises `RefusedError` if the types cannot be resolved for `target`, and with `verify`,
    `MismatchError` if the result is not shown to agree with eager. Then no file is written.
    """
    is_measured = keywords.get("inputs") is not None
    options = TypeOptions.taken_from(keywords)
    if not keywords.pop("dynamo", True):
        raise InputError("only the dynamo exporter records PyTorch's types; leave out dynamo=False")
    if isinstance(f, str | os.PathLike) and not Path(f).absolute().parent.is_dir():
        raise InputError(f"cannot write {f}: there is no such folder")  # Before the long part.
    if opset := keywords.get("opset_version"):
        keywords["opset_version"] = max(opset, _EXPORTERS_FIRST_OPSET)
        options = _at_opset(options, opset)
    args = (args,) if isinstance(args, torch.Tensor) else args
    # Unoptimized, an output can be an input too, and the exporter would rename both.
    names = list(keywords.pop("output_names", None) or ())
    if len(set(names)) < len(names):
        raise InputError(f"output_names has a name twice: {names}")
    if (axes := keywords.get("dynamic_axes")) is not None:
        keywords["dynamic_axes"] = {name: axes[name] for name in axes if name not in names}
        if keywords.get("dynamic_shapes") is None and isinstance(model, torch.nn.Module):
            _require_no_gap(model, *_arguments(args, keywords.get("kwargs")))
    exported = torch.onnx.export(model, args, dynamo=True, optimize=False, **keywords)
    assert exported is not None
    saving = {
        "include_initializers": keywords.get("export_params", True),
        "keep_initializers_as_inputs": keywords.get("keep_initializers_as_inputs", False),
        "external_data": keywords.get("external_data", True),
    }
    keeps_weights = saving["keep_initializers_as_inputs"] or not saving["include_initializers"]
    if options.floats == FLOAT16 and not is_measured:
        traced: Any = exported.exported_program
        feeds = _feeds(traced, traced.example_inputs, exported.model.graph)
        options = dataclasses.replace(options, inputs=[feeds] if feeds else [])
    result = _normalized(exported, options, names, optimize=optimize, keeps_weights=keeps_weights)
    program = Program(result.model, exported.exported_program)
    program.report = result.report
    if verify:
        program.verification = _verified(
            result, model, exported.exported_program, *_arguments(args, keywords.get("kwargs"))
        )
    if isinstance(f, io.BytesIO):
        onnx.save(program.model_proto, f)
    elif f is not None:
        program.save(f, **saving)
    return program


def _arguments(args: Any, kwargs: Mapping[str, Any] | None) -> tuple[Any, Mapping[str, Any]]:
    """As the exporter reads them."""
    if args and isinstance(args[-1], dict) and not kwargs:
        return args[:-1], args[-1]
    return args or (), kwargs or {}


def _require_no_gap(model: Any, args: Any, kwargs: Mapping[str, Any]) -> None:
    """With `dynamic_axes`, the exporter passes keywords by position, right or not."""
    following = list(inspect.signature(model.forward).parameters)[len(args) :][: len(kwargs)]
    if misplaced := [name for name in kwargs if name not in following]:
        raise InputError(
            f"with dynamic_axes, the exporter would not pass '{misplaced[0]}' as that argument; "
            "use dynamic_shapes"
        )


def _name_outputs(graph: ir.Graph, names: Sequence[str]) -> None:
    """Each output becomes a value of its own, and inner values give way to the caller's names."""
    values = [value for each in nested_graphs(graph) for value in defined_values(each)]
    free = Names({*(value.name for value in values), *names})
    for index, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:index]:
            alias = ir.Value(
                name=free.fresh(f"{value.name}_out"), type=value.type, shape=value.shape
            )
            graph.append(ir.node("Identity", [value], outputs=[alias]))
            graph.outputs[index] = alias
    inputs = {value.name for value in graph.inputs}
    for value in values:
        if (value.name in names or value.name in inputs) and value not in graph.inputs:
            value.name = free.fresh(str(value.name))
    for value, name in zip(graph.outputs, names, strict=False):
        if name in inputs:
            raise InputError(f"output_names has '{name}', which is the name of an input")
        value.name = name


def _at_opset(options: TypeOptions, opset: int) -> TypeOptions:
    """The opset that was asked for, or the nearest that the target reads."""
    first, last = options.target.opsets
    nearest = min(max(opset, first), last)
    return dataclasses.replace(
        options, target=dataclasses.replace(options.target, opsets=(nearest, nearest))
    )


def _normalized(
    exported: Any,
    options: TypeOptions,
    names: Sequence[str],
    *,
    optimize: bool,
    keeps_weights: bool,
) -> Normalized[ir.Model]:
    def load() -> ir.Model:
        model = working_copy(exported)
        model.graph.meta[FRESH_EXPORT] = True
        _name_outputs(model.graph, names)
        for value in model.graph.initializers.values() if keeps_weights else ():
            value.meta[TRAINED] = True  # The caller will supply it, so it must not be folded.
        return model

    rewrites = pipeline.rewrites_for(options, "resolve-sequences", "simplify") if optimize else None
    outcome = steps.normalize(load, options, rewrites)
    model, report = outcome.model, outcome.report
    if optimize:
        reason = f"{exported.model.graph.num_nodes()} nodes became {model.graph.num_nodes()}"
        report.changes.append(Change(code=Code.TIDIED, reason=reason, grade=Grade.ROUNDING))
    return Normalized(model, outcome)


def _verified(
    result: Normalized[ir.Model], model: Any, traced: Any, args: Any, kwargs: Mapping[str, Any]
) -> Any:
    from onnx_norm.verification.run import run  # Imports ONNX Runtime.

    given = traced.example_inputs  # In the order of the graph's inputs.
    if not (args or kwargs):
        args, kwargs = given
    elif isinstance(model, torch.export.ExportedProgram):
        given = args, {name: kwargs.get(name) for name in traced.call_spec.in_spec.child(1).context}
    model = model.module() if isinstance(model, torch.export.ExportedProgram) else model
    with torch.no_grad():  # A model may write to its inputs, and to buffers that the graph shares.
        call = dict(model.named_buffers()), tuple(args), dict(kwargs)
        copies = pytree.tree_map_only(torch.Tensor, torch.clone, call)
        results = torch.func.functional_call(model, *copies)
    answers = [y for y in pytree.tree_leaves(results) if y is not None]
    graph = result.model.graph
    if len(answers) != len(graph.outputs):
        raise InputError(_UNMATCHED)
    case = _feeds(traced, given, graph)
    for port, answer in zip(graph.outputs, answers, strict=True):
        array = _array(answer, port)
        if port.dtype and any(change.code == Code.INTERFACE for change in result.report.changes):
            if port.dtype.is_floating_point() or is_exact_in(array, port.dtype):
                array = convert(array, port.dtype)
        case[f"out:{port.name}"] = array
    options = dataclasses.replace(VerifyOptions.of(), answers_from="PyTorch eager")
    outcome = run(result.model, result, case, options)
    if not outcome:
        raise MismatchError(outcome)
    return outcome


def _feeds(traced: Any, arguments: Any, graph: ir.Graph) -> dict[str, Array]:
    # An argument that was traced as a constant is no input of the graph.
    signature, leaves = traced.graph_signature, pytree.tree_leaves(arguments)
    specs = [spec.arg for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
    feeds = [x for x, s in zip(leaves, specs, strict=False) if not isinstance(s, ConstantArgument)]
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    if len(feeds) != len(inputs):
        raise InputError(_UNMATCHED)
    return {f"in:{v.name}": _array(x, v) for v, x in zip(inputs, feeds, strict=True)}


def _array(x: Any, port: ir.Value) -> Array:
    """A tensor or a Python number, as the exporter passes it."""
    if not isinstance(x, torch.Tensor):
        return np.full([1] * len(port.shape or ()), x, port.dtype.numpy() if port.dtype else None)
    real = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    return ir.tensor(real.detach().cpu().clone()).numpy()
