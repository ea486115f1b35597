"""Walking nested graphs, and reading their nodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx_ir as ir

# A key in `ir.Value.meta`, on the input and output that is the random state.
IS_STATE = "lowering.is_state"
_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def subgraphs(node: ir.Node | ir.Function) -> Iterator[tuple[str, ir.Graph]]:
    """The graphs in its attributes, each with the attribute's name."""
    for name, attribute in node.attributes.items():
        if attribute.type == _GRAPH and attribute.value is not None:
            yield name, attribute.value
        elif attribute.type == _GRAPHS and attribute.value is not None:
            yield from ((name, graph) for graph in attribute.value)


def nested_graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    """The graph and every graph inside it, outermost first."""
    yield graph
    for node in graph:
        if node.attributes:
            for _, inner in subgraphs(node):
                yield from nested_graphs(inner)


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph, the bodies of local functions, and the graphs inside them."""
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        yield from nested_graphs(root)


def defined_values(graph: ir.Graph) -> Iterator[ir.Value]:
    """The values that the graph itself defines."""
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    for node in graph:
        yield from node.outputs


def read_by(node: ir.Node) -> Iterator[ir.Value]:
    """The node's operands, and the outer values that its subgraphs read or give as results."""
    yield from filter(None, node.inputs)
    for _, body in subgraphs(node) if node.attributes else ():
        read = (*body.outputs, *(value for inner in body for value in read_by(inner)))
        own = set(defined_values(body))
        yield from (value for value in read if value not in own)


def appended_to(first: ir.Value, last: ir.Value) -> list[ir.Value] | None:
    """The tensors that make one sequence the other, if appending them is all that reads it."""
    value, tensors = first, list[ir.Value]()
    while len(uses := list(value.uses())) == 1 and not value.is_graph_output():
        node = uses[0].node
        if node.op_type not in ("Identity", "SequenceInsert") or any(node.inputs[2:]):
            return None
        value = node.outputs[0]
        tensors += filter(None, node.inputs[1:])
    return tensors if value is last and not value.uses() else None


def label(node: ir.Node) -> str:
    """The node's name or, as names are optional, that of its first result."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)


def resolved_attributes(node: ir.Node, outer: Mapping[str, ir.Attr]) -> dict[str, ir.Attr]:
    """The node's attributes, with references to the enclosing function's, `outer`, looked up."""
    resolved = {}
    for name, attribute in node.attributes.items():
        if attribute.ref_attr_name is None:
            resolved[name] = attribute
        elif (given := outer.get(attribute.ref_attr_name)) and given.value is not None:
            resolved[name] = ir.Attr(name, given.type, given.value)
    return resolved
