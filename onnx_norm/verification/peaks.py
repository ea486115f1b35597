"""Measuring how large a model's floats get, on inputs that the user gives."""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOAT, FLOAT16, FLOATS, Array, element_type
from lowering.common.graphs import subgraphs
from onnx_norm import pipeline
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.options import Inputs, TypeOptions
from onnx_norm.runtimes.clock import Clock, TimeLimitError
from onnx_norm.runtimes.programs import ProgramError
from onnx_norm.verification.inputs.cases import given_cases
from onnx_norm.verification.runtimes import Runtimes, weight_bytes
from onnx_norm.verification.splice import Splice, fresh_name

_OPSET_WITH_WHERE = 9


def measure_peaks(inputs: Inputs, typed: ir.Model) -> dict[str, float]:
    """The greatest finite magnitude of each float that is wider than float16, by name."""
    cases, model = given_cases(inputs, typed.graph, {}, []), _runnable(typed)
    names, peaks = _watch(model.graph)
    model.graph.outputs.clear()
    model.graph.outputs.append(peaks)
    notes, error = list[str](), "it does not load"
    with contextlib.ExitStack() as stack:
        runtimes = Runtimes(stack, None, Clock(None, weight_bytes(model)))
        for program in runtimes.baselines(model, notes):
            try:
                runs = [program(case.feeds)[0] for case in cases]
            except (ProgramError, TimeLimitError) as failure:
                error = str(failure)
                continue
            found: dict[str, float] = {}
            for name, peak in zip(names, np.max(runs, axis=0).tolist(), strict=True):
                found[name] = max(peak, found.get(name, 0))  # Sibling graphs can share a name.
            return found
    raise InputError(f"cannot run the model on the given inputs: {(notes or [error])[0]}")


def _runnable(typed: ir.Model) -> ir.Model:
    """A copy for ONNX Runtime, in which the values keep their names."""
    options = TypeOptions.of(target="ort", allow=["precision"])
    target = replace(options.target, opsets=(_OPSET_WITH_WHERE, options.target.opsets[1]))
    try:
        return pipeline.run(typed.clone, replace(options, target=target)).model
    except RefusedError:
        return typed.clone()


def _watch(graph: ir.Graph) -> tuple[list[str], ir.Value]:
    """Returns the names of the floats in and under the graph, and a new vector of their peaks."""
    start = Splice()
    names, parts = [""], [_constant(start, np.zeros(1, np.float32))]  # Never empty.
    for node in [None, *graph]:
        s = Splice() if node else start
        for inner_names, peaks in _watch_subgraphs(node, s) if node else ():
            names += inner_names
            parts.append(peaks)
        for value in node.outputs if node else graph.inputs:
            is_constant = node is not None and node.op_type == "Constant"
            if element_type(value) in FLOATS and value.dtype != FLOAT16 and value.name:
                if not is_constant and value.const_value is None:
                    names.append(value.name)
                    parts.append(_peak(s, value))
        if node is not None:
            graph.insert_after(node, s.nodes)
        elif len(graph):
            graph.insert_before(graph[0], s.nodes)
        else:
            graph.extend(s.nodes)
    result = (s := Splice()).op("Concat", *parts, axis=0)
    result.shape = ir.Shape([len(names)])
    graph.extend(s.nodes)
    return names, result


def _watch_subgraphs(node: ir.Node, s: Splice) -> list[tuple[list[str], ir.Value]]:
    """Each gives its peaks as one more result of the node."""
    if node.domain or node.op_type not in ("If", "Loop", "Scan"):
        return []
    watched = {graph: _watch(graph) for _, graph in subgraphs(node)}
    found = []
    for owner, (names, peaks) in watched.items():
        for graph in watched:
            zeros = Splice()
            graph.outputs.append(
                peaks if graph is owner else _constant(zeros, np.zeros(len(names), np.float32))
            )
            graph.extend(zeros.nodes)
        node.resize_outputs(len(node.outputs) + 1)
        result = node.outputs[-1]
        result.name, result.type = fresh_name(), ir.TensorType(FLOAT)
        for name in node.attributes.keys() & {"scan_output_axes", "scan_output_directions"}:
            node.attributes[name] = ir.AttrInt64s(name, [*node.attributes[name].value, 0])
        rows = s.op("Reshape", result, _constant(s, np.array([-1, len(names)])))
        # A loop may not run at all.
        rows = s.op("Concat", rows, _constant(s, np.zeros((1, len(names)), np.float32)), axis=0)
        found.append((names, _column_peaks(s, rows, len(names))))
    return found


def _column_peaks(s: Splice, rows: ir.Value, count: int) -> ir.Value:
    """A pool has the same form at every opset, and ReduceMax has not."""
    channels = s.op("Reshape", s.op("Transpose", rows), _constant(s, np.array([1, count, -1])))
    return s.op("Reshape", s.op("GlobalMaxPool", channels), _constant(s, np.array([count])))


def _peak(s: Splice, value: ir.Value) -> ir.Value:
    sizes = s.op("Abs", s.cast(value, FLOAT))
    finite = s.op("Where", s.op("Less", sizes, float("inf")), sizes, s.number(0))
    finite.type = ir.TensorType(FLOAT)
    return s.op("Reshape", s.op("ReduceMax", finite), _constant(s, np.array([1])))


def _constant(s: Splice, array: Array) -> ir.Value:
    result = s.op("Constant", value=ir.tensor(array))
    result.type, result.shape = ir.TensorType(ir.tensor(array).dtype), ir.Shape(array.shape)
    return result
