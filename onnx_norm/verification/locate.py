"""Finding the first node whose result differs. Edits keep the names of values, so those line up."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_norm.analysis.facts import Facts
from onnx_norm.analysis.scopes import defined_values, subgraphs
from onnx_norm.types.elements import element_type


def by_name(model: ir.Model) -> dict[str, ir.Value]:
    return {value.name: value for value in defined_values(model.graph) if value.name}


def shared_names(typed: ir.Model, result: ir.Model) -> set[str]:
    """The tensors that have one name and type in both."""
    theirs = by_name(result)
    return {
        name
        for name, value in by_name(typed).items()
        if element_type(value) and element_type(value) == element_type(theirs.get(name))
    }


def operands(node: ir.Node) -> list[ir.Value]:
    """What the node reads of its own graph, its subgraphs' reads included."""
    inner = [n for _, graph in subgraphs(node) for n in graph.all_nodes()]
    outputs = [value for _, graph in subgraphs(node) for value in graph.outputs]
    values = [*(value for each in (node, *inner) for value in each.inputs), *outputs]
    return [value for value in dict.fromkeys(values) if value and value.graph is node.graph]


def nodes_behind(values: Iterable[ir.Value], graph: ir.Graph) -> list[ir.Node]:
    """In the graph's order."""
    needed, found = set(values), []
    for node in reversed(graph):
        if not needed.isdisjoint(node.outputs):
            needed.update(operands(node))
            found.append(node)
    return found[::-1]


def exposing(model: ir.Model, types: dict[str, ir.DataType]) -> ir.Model:
    """A copy whose outputs are these values."""
    copy = model.clone()
    values = by_name(copy)
    copy.graph.outputs.clear()
    for name, dtype in types.items():
        values[name].type = ir.TensorType(dtype)
        copy.graph.outputs.append(values[name])
    return with_inferred_shapes(copy)


def with_inferred_shapes(model: ir.Model) -> ir.Model:
    """In place. Annotations may be stale, and yet the checker wants a shape on each output."""
    facts = Facts.of(model)
    shapes = {value: facts.shape(value) for value in model.graph.outputs}
    for node in model.graph:
        for value in node.outputs:
            value.shape = shapes.get(value)
    return model
