"""Pinning named dimensions to sizes."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnx_norm.analysis.scopes import defined_values, nested_graphs
from onnx_norm.errors import InputError
from onnx_norm.report import Change, Code, Report


def pin_dims(model: ir.Model, sizes: Mapping[str, int], report: Report) -> None:
    """Replace each named dimension by its size, wherever the name stands."""
    if not sizes:
        return
    shapes = [value.shape for value in model.graph.inputs if value.shape is not None]
    named = sorted({str(dim) for shape in shapes for dim in shape if _name(dim)})
    for name, size in sizes.items():
        if name not in named:
            known = f"its dimensions are {', '.join(named)}" if named else "it names none"
            raise InputError(f"the model's inputs have no dimension '{name}'; {known}")
        report.dims[name] = int(size)
        report.changes.append(Change(code=Code.PINNED_DIMENSION, reason=f"'{name}' is {size}"))
    for graph in nested_graphs(model.graph):
        for value in defined_values(graph):
            if (shape := value.shape) is not None and not shape.is_static():
                dims = [int(sizes[_name(dim)]) if _name(dim) in sizes else dim for dim in shape]
                value.shape = ir.Shape(
                    dims, denotations=map(shape.get_denotation, range(len(dims)))
                )


def _name(dim: int | ir.SymbolicDim) -> str:
    return (dim.value or "") if isinstance(dim, ir.SymbolicDim) else ""
