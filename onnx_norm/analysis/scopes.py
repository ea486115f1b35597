"""Saying where a node is: in which nested graph, and in which line of the user's Python."""

from __future__ import annotations

import re

import onnx_ir as ir

from lowering.common.graphs import label

_STACK_TRACE = "pkg.torch.onnx.stack_trace"
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_LIBRARY_FRAME = re.compile(r"(^|[/\\])torch[/\\]|^<")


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
