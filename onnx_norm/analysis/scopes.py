"""Nested graphs: walking them, and saying where a node is."""

from __future__ import annotations

import re
from collections.abc import Iterator

import onnx_ir as ir

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS
_STACK_TRACE = "pkg.torch.onnx.stack_trace"
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_LIBRARY_FRAME = re.compile(r"(^|[/\\])torch[/\\]|^<")


def subgraphs(node: ir.Node) -> Iterator[tuple[str, ir.Graph]]:
    """The graphs in a node's attributes, each with the attribute's name."""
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


def label(node: ir.Node) -> str:
    """The node's name or, as names are optional, that of its first result."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)


def source_line(node: ir.Node) -> str:
    """The innermost line of the user's Python that PyTorch's exporter recorded, if any."""
    frames = _FRAME.findall(node.metadata_props.get(_STACK_TRACE, ""))
    own = [f"{file}:{line}" for file, line in frames if not _LIBRARY_FRAME.search(file)]
    return own[-1] if own else ""


class Scopes:
    """Which node each subgraph or function body was entered from."""

    def __init__(self) -> None:
        self._entered_from: dict[ir.Graph, tuple[ir.Node, str]] = {}
        self._function_bodies: set[ir.Graph] = set()

    def enter(self, graph: ir.Graph, node: ir.Node, step: str, *, function: bool = False) -> None:
        self._entered_from[graph] = node, step
        if function:
            self._function_bodies.add(graph)

    def is_function_body(self, graph: ir.Graph) -> bool:
        return graph in self._function_bodies

    def owner(self, graph: ir.Graph) -> ir.Node | None:
        return self._entered_from[graph][0] if graph in self._entered_from else None

    def root(self, graph: ir.Graph) -> ir.Graph:
        """The outermost graph whose values `graph` can read."""
        while graph in self._entered_from and graph not in self._function_bodies:
            outer = self._entered_from[graph][0].graph
            assert outer is not None
            graph = outer
        return graph

    def path(self, node: ir.Node) -> str:
        """For example `loop > body > square`."""
        if node.graph not in self._entered_from:
            return label(node)
        owner, step = self._entered_from[node.graph]
        return f"{self.path(owner)} > {step} > {label(node)}"
