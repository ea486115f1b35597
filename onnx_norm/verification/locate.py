"""Finding the first node whose result differs. Edits keep the names of values, so those line up."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from lowering.common.dtypes import element_type
from lowering.common.graphs import defined_values, label, subgraphs
from onnx_norm.analysis.facts import Facts
from onnx_norm.analysis.scopes import source_line
from onnx_norm.verification.comparison import Fault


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


def shared_on_the_way(output: str, typed: ir.Model, result: ir.Model) -> list[ir.Value]:
    """The computed values of `typed` that `output` depends on and `result` has too, in order."""
    needed, shared, found = {by_name(typed)[output]}, shared_names(typed, result), []
    for node in reversed(typed.graph):
        if not needed.isdisjoint(node.outputs):
            needed.update(operands(node))
            found += [value for value in reversed(node.outputs) if value.name in shared]
    return found[::-1]


def fault(model: ir.Model, name: str, problem: str, *, is_first: bool) -> Fault | None:
    if (value := by_name(model).get(name)) is None or (node := value.producer()) is None:
        return None
    return Fault(label(node), node.op_type, name, problem, source_line(node), is_first)


def exposing(model: ir.Model, like: Iterable[ir.Value]) -> ir.Model:
    """A copy whose outputs are its values of these names, with these types."""
    copy = model.clone()
    values = by_name(copy)
    copy.graph.outputs.clear()
    for value in like:
        own = values[str(value.name)]
        own.type = value.type
        copy.graph.outputs.append(own)
    return with_inferred_shapes(copy)


def with_inferred_shapes(model: ir.Model) -> ir.Model:
    """In place. Annotations may be stale, and yet the checker wants a shape on each output."""
    facts = Facts.of(model)
    shapes = {value: facts.shape(value) for value in model.graph.outputs}
    for node in model.graph:
        for value in node.outputs:
            value.shape = shapes.get(value)
    return model
