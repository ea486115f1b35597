"""What the user states about the inputs: sizes of dimensions, and ranges."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from lowering.common.dtypes import STANDARD, element_type, type_name
from lowering.common.graphs import defined_values, nested_graphs
from lowering.common.intervals import Interval
from onnx_norm.errors import InputError
from onnx_norm.report import Change, Code
from onnx_norm.rewriter.context import Context


def state_shapes(context: Context) -> None:
    graph, report = context.model.graph, context.report
    unranked = {str(value.name): value for value in unranked_tensors(graph.inputs)}
    for name, dims in context.options.shapes.items():
        if name not in unranked:
            known = f"those are {', '.join(unranked)}" if unranked else "it has none, so use --dim"
            raise InputError(f"'{name}' is not one of the model's inputs of unknown rank; {known}")
        unranked[name].shape = ir.Shape(dims)
        reason = f"'{name}' has the shape [{', '.join(map(str, dims))}]"
        report.changes.append(Change(code=Code.PINNED_DIMENSION, reason=reason))


def unranked_tensors(values: Iterable[ir.Value]) -> list[ir.Value]:
    return [v for v in values if v.shape is None and element_type(v) and v.const_value is None]


def pin_dims(context: Context) -> None:
    """Replace each named dimension by its size, wherever the name stands."""
    model, sizes, report = context.model, context.options.dims, context.report
    if not sizes:
        return
    named = sorted(dynamic_dims(model.graph.inputs))
    for name, size in sizes.items():
        if name not in named:
            known = f"its dimensions are {', '.join(named)}" if named else "all are static"
            raise InputError(f"the model's inputs have no dimension '{name}'; {known}")
        report.dims[name] = int(size)
        report.changes.append(Change(code=Code.PINNED_DIMENSION, reason=f"'{name}' is {size}"))
    for graph in nested_graphs(model.graph):
        for value in defined_values(graph):
            if (shape := value.shape) is not None and (names := _names(value)):
                pinned = {axis: int(sizes[name]) for axis, name in names.items() if name in sizes}
                dims = [pinned.get(axis, dim) for axis, dim in enumerate(shape)]
                value.shape = ir.Shape(
                    dims, denotations=map(shape.get_denotation, range(len(dims)))
                )


def dynamic_dims(inputs: Sequence[ir.Value]) -> list[str]:
    return list({name: None for value in inputs for name in _names(value).values()})


def _names(value: ir.Value) -> dict[int, str]:
    """By axis. A dimension with no name of its own goes by its value and its axis."""
    return {
        axis: (None if isinstance(dim, int) else dim.value) or f"{value.name}:{axis}"
        for axis, dim in enumerate(value.shape or ())
        if not isinstance(dim, int) or dim < 0
    }


def record_ranges(context: Context) -> None:
    """Check that each range is of an input or a dimension, and holds one of its values."""
    graph, report = context.model.graph, context.report
    types = {str(v.name): dtype for v in graph.inputs if (dtype := element_type(v)) in STANDARD}
    dims = [
        str(dim) for v in graph.inputs for dim in v.shape or () if str(dim) in _names(v).values()
    ]
    for name, interval in context.options.ranges.items():
        if name not in types and name not in dims:
            known = ", ".join(dict.fromkeys([*types, *dims]))
            raise InputError(f"the model has no input or dimension '{name}'; it has {known}")
        possible = Interval.of_type(types[name]) if name in types else Interval(0, 2**63 - 1)
        is_real = possible.high == math.inf
        if not is_real and not all(isinstance(end, int) for end in (interval.low, interval.high)):
            raise InputError(f"the range of '{name}' needs whole numbers, not {interval}")
        if interval.high < possible.low or possible.high < interval.low:
            kind = type_name(types[name]) if name in types else "size"
            raise InputError(f"the range of '{name}', {interval}, holds no {kind}")
        report.ranges[name] = interval.low, interval.high
