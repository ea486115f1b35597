"""Writing nodes out again, on other operands."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from lowering.common.graphs import subgraphs
from onnx_norm.analysis.facts import Facts
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.expr import Expr


class Copier:
    """Inserts copies of nodes. `values` has what stands for each original.

    With `is_alike`, the new operands have the shapes of the old, and so the results have too.
    """

    def __init__(self, b: NodeBuilder, *, is_alike: bool = True) -> None:
        self.values: dict[ir.Value, ir.Value] = {}
        self._builder, self._is_alike = b, is_alike

    def inline(self, graph: ir.Graph, arguments: Sequence[ir.Value] = ()) -> list[ir.Value]:
        """Returns a subgraph's outputs. However often it is written out, its weights are shared."""
        self.values.update(zip(graph.inputs, arguments, strict=True))
        self.store_weights(graph)
        for node in graph:
            self.insert(node)
        return [self.values.get(value, value) for value in graph.outputs]

    def store_weights(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            if value not in self.values and (tensor := value.const_value) is not None:
                own = ir.tensor(tensor.numpy(), tensor.dtype)  # Storing renames it.
                self.values[value] = self._builder.weight(own, str(value.name))

    def insert(self, node: ir.Node) -> ir.Node | None:
        """Returns the copy. An Identity needs none."""
        inputs = [x and self.values.get(x, x) for x in node.inputs]
        if node.op_identifier() == ("", "Identity", "") and inputs[0] is not None:
            self.values[node.outputs[0]] = inputs[0]
            return None
        graphs = {name: self._subgraph(graph) for name, graph in subgraphs(node)}
        for old, new in zip(node.outputs, self._builder.copy(node, inputs, graphs), strict=True):
            self.values[old] = new
            if self._is_alike:
                inherit_shape(Expr(self._builder, new), old)
            else:
                new.shape = None
        return self._builder.nodes[-1]

    def _subgraph(self, graph: ir.Graph) -> ir.Graph:
        b, formals = self._builder, [ir.Value(type=x.type, shape=x.shape) for x in graph.inputs]
        for old, new in zip(graph.inputs, formals, strict=True):
            Expr(b, new).known_as(b.facts.proved_shape(old))
        return b.subgraph(formals, lambda: self.inline(graph, formals))


def inherit_shape(new: Expr, old: ir.Value) -> None:
    """For a new value that equals an old one, of whose shape more may be known."""
    facts = new.builder.facts
    if _static_sizes(old, facts) > _static_sizes(new.value, facts):
        new.known_as(facts.proved_shape(old))


def _static_sizes(value: ir.Value, facts: Facts) -> int:
    shape = facts.shape(value)
    return -1 if shape is None else sum(isinstance(dim, int) for dim in shape)
