"""The graph edits that all passes share. Nodes are inserted through `builder`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOATS_16, INTEGERS, element_type, type_name
from lowering.common.graphs import defined_values, nested_graphs, subgraphs
from onnx_norm.rewriter.builder import Build, NeedsOpset, NodeBuilder
from onnx_norm.rewriter.workspace import WHY, Workspace
from onnx_norm.types.elements import convert

# In `node.meta`: the integer type whose results a node computes in another.
STANDS_FOR = "onnx_norm.stands_for"


class Editor(Workspace):
    """Edits that keep names, annotations and the graph's interface in order."""

    def retype(
        self,
        node: ir.Node,
        operands: Mapping[int, DataType],
        results: Mapping[int, DataType],
        why: str,
        *,
        continues: bool = False,
        stores: bool = False,
    ) -> list[ir.Node]:
        """Cast some operands, then some results. Returns the node among its new neighbours."""
        builder = NodeBuilder(self, node, why)
        for index, dtype in operands.items():
            operand = node.inputs[index]
            assert operand is not None
            if index == 0 and element_type(operand) in INTEGERS:
                node.meta.setdefault(STANDS_FOR, element_type(operand))
            if continues and operand in self.rounded and (cast := operand.producer()):
                operand = cast.inputs[0] or operand
            self.set_operand(node, index, builder.cast(operand, dtype, stores=stores))
        self.infer(node)
        after = [
            self.cast_result(value, dtype, why)
            for index, dtype in results.items()
            if element_type(value := node.outputs[index]) != dtype and value.name
        ]
        for cast in after:
            wide, narrow = cast.inputs[0], cast.outputs[0]
            if wide and element_type(narrow) in FLOATS_16 and element_type(wide) == FLOAT:
                self.rounded.add(narrow)
        return [*builder.nodes, node, *after]

    def cast_result(self, value: ir.Value, dtype: DataType, why: str) -> ir.Node:
        """Put a Cast, which takes over its name, between a node's result and all its readers."""
        producer = value.producer()
        assert producer is not None
        builder = NodeBuilder(self, producer, why, after=True)
        cast = builder.op("Cast", value, to=dtype)
        self._succeed(value, cast)
        builder.nodes[0].replace_input_with(0, value)
        value.name = self.value_names.fresh(f"{cast.name}_{type_name(element_type(value))}")
        return builder.nodes[0]

    def rewrite(
        self,
        node: ir.Node,
        build: Build,
        why: str,
    ) -> list[ir.Node]:
        """Replace a node with what `build` makes. Returns the new nodes."""
        builder = NodeBuilder(self, node, why)
        try:
            built = build(builder)
        except NeedsOpset:  # The run may go on without this edit.
            self._released += (value for new in builder.nodes for value in new.outputs)
            raise
        unnamed = dict.fromkeys(value for new in builder.nodes for value in new.outputs)
        results = [built] if isinstance(built, ir.Value) else built
        for old, new in zip(node.outputs, results, strict=False):
            if new is None or not old.name:
                continue
            if new not in unnamed and not self._is_known_outside(old):
                old.replace_all_uses_with(new)
                continue
            if new not in unnamed and not self._can_be_renamed(new, node.graph):
                new = builder.op("Identity", new)
            unnamed.pop(new, None)
            self._succeed(old, new)
        if builder.nodes:
            heir = builder.nodes[-1]
            heir.name, heir.doc_string = node.name or heir.name, node.doc_string
            heir.metadata_props.update({**node.metadata_props, WHY: why})
        self._remove(node)
        self._released += unnamed  # An operator's body computes more than each use of it needs.
        return builder.nodes

    def hoist(self, graph: ir.Graph, owner: ir.Node) -> tuple[list[ir.Node], list[ir.Value]] | None:
        """Move a subgraph's contents before its node. Returns its nodes and its outputs."""
        outer, nodes, results = owner.graph, list(graph), list(graph.outputs)
        assert outer is not None
        root, stored = self._scopes.root(outer), list(graph.initializers.values())
        if stored and self._scopes.is_function_body(root):  # A function has no initializers.
            return None
        graph.outputs.clear()
        graph.initializers.clear()
        graph.remove(nodes)
        # A name in a subgraph may stand again further on.
        left = {inner for _, branch in subgraphs(owner) for inner in nested_graphs(branch)}
        taken = {v.name for g in nested_graphs(root) if g not in left for v in defined_values(g)}
        for value in (*stored, *(y for node in nodes for y in node.outputs)):
            if value.name and value.name in taken:
                if value.const_value is not None:  # Renaming would rename the caller's tensor.
                    self.convert_stored(value, value.const_value.dtype)
                value.name = self.value_names.fresh(value.name)
        for node in nodes:
            node.name = node.name and self.node_names.fresh(node.name)
        for value in stored:
            outer.register_initializer(value)
        outer.insert_before(owner, nodes)
        return nodes, results

    @contextlib.contextmanager
    def at_end(self, graph: ir.Graph, why: str) -> Iterator[NodeBuilder]:
        """A builder that appends to a graph, which may have no node to insert beside."""
        name = next((y.name for y in graph.outputs), graph.name)
        graph.append(anchor := ir.node("Identity", [], name=name))
        try:
            yield NodeBuilder(self, anchor, why)
        finally:
            graph.remove(anchor)

    @contextlib.contextmanager
    def new_outputs(
        self, graph: ir.Graph, why: str
    ) -> Iterator[tuple[NodeBuilder, list[ir.Value]]]:
        """As `at_end`, with a list to fill, which then becomes a subgraph's outputs."""
        outputs: list[ir.Value] = []
        with self.at_end(graph, why) as b:
            yield b, outputs
            own = [b.op("Identity", value) for value in outputs]
        self.release(*graph.outputs)
        graph.outputs.clear()
        graph.outputs.extend(own)

    def retype_input(self, value: ir.Value, dtype: DataType, why: str) -> None:
        """Give a graph's input another type. Its readers get a Cast back to the old one."""
        graph, old = value.graph, element_type(value)
        assert graph is not None and old is not None
        readers = value.uses()
        value.type = ir.TensorType(dtype)
        if value.const_value is not None:
            self.convert_stored(value, dtype)
        if readers:
            cast = self._edge_cast(value, old, why)
            graph.insert_before(graph[0], cast)
            self.restores.add(cast)
            for node, index in readers:
                node.replace_input_with(index, cast.outputs[0])
        self.touch(graph)

    def cast_output(self, graph: ir.Graph, index: int, dtype: DataType, why: str) -> None:
        """Give a graph's output another type, under the same name. Other readers keep the old."""
        value = graph.outputs[index]
        cast = self._edge_cast(value, dtype, why)
        graph.append(cast)
        [result] = cast.outputs
        for place in [i for i, output in enumerate(graph.outputs) if output is value]:
            if place == index or graph is self._model.graph:
                graph.outputs[place] = result
        if graph is self._model.graph:
            if value.const_value is not None:  # Renaming renames the tensor, which is the caller's.
                self.convert_stored(value, value.const_value.dtype)
            value.name, result.name = result.name, value.name
        self.touch(graph)

    def convert_stored(self, value: ir.Value, dtype: DataType) -> None:
        """Replace an initializer's tensor with a copy in this type."""
        assert value.const_value is not None
        value.const_value = ir.tensor(convert(value.const_value.numpy(), dtype), name=value.name)

    def _edge_cast(self, value: ir.Value, dtype: DataType, why: str) -> ir.Node:
        """A Cast for an end of a graph, which may have no node to insert it beside."""
        name = self.node_names.fresh(f"{value.name}/Cast")
        node = ir.node("Cast", [value], {"to": dtype}, name=name, metadata_props={WHY: why})
        [result] = node.outputs
        result.name, result.shape = self.value_names.fresh(name), value.shape
        result.type = ir.TensorType(dtype)
        self.inserted.add(node)
        return node

    def set_operand(self, node: ir.Node, index: int, value: ir.Value) -> None:
        if (old := node.inputs[index]) is not None:
            self._released.append(old)
        node.replace_input_with(index, value)
        self.touch(node.graph)

    def detach(self, graph: ir.Graph) -> None:
        """Empty a subgraph that has left the model, so that it reads no value any more."""
        graph.outputs.clear()
        for node in list(graph):
            self._unlink(node)

    def sweep(self) -> None:
        """Remove what our edits left without a reader. What was dead before stays."""
        while self._released:
            for value in dict.fromkeys(self._take_released()):
                node = value.producer()
                if node is None:
                    if (
                        value.is_initializer()
                        and not value.is_graph_input()
                        and self._is_dead(value)
                    ):
                        assert value.graph is not None and value.name is not None
                        del value.graph.initializers[value.name]
                elif node.graph is not None and all(map(self._is_dead, node.outputs)):
                    if not node.domain and not any(subgraphs(node)):
                        self._remove(node)

    def _is_known_outside(self, value: ir.Value) -> bool:
        return value.is_graph_output() or value.name in self._pinned

    def _is_dead(self, value: ir.Value) -> bool:
        return not self._is_known_outside(value) and not value.uses()

    def _can_be_renamed(self, value: ir.Value, graph: ir.Graph | None) -> bool:
        producer = value.producer()
        return (
            producer is not None and producer.graph is graph and not self._is_known_outside(value)
        )

    def _take_released(self) -> list[ir.Value]:
        released, self._released = self._released, []
        return released

    def _remove(self, node: ir.Node) -> None:
        self.touch(node.graph)
        self._unlink(node)

    def _unlink(self, node: ir.Node) -> None:
        assert node.graph is not None
        for index, value in enumerate(node.inputs):
            if value is not None:
                self._released.append(value)
                node.replace_input_with(index, None)
        node.graph.remove(node)

    def _succeed(self, old: ir.Value, new: ir.Value) -> None:
        """Make `new` the value that everyone, callers included, knew `old` as."""
        new.name, new.doc_string, old.doc_string = old.name, old.doc_string, None
        if old.shape is not None:
            new.shape = old.shape
        if old.type is not None and old.type.denotation and (dtype := element_type(new)):
            new.type = ir.TensorType(dtype, denotation=old.type.denotation)
        for ours, theirs in ((new.metadata_props, old.metadata_props), (new.meta, old.meta)):
            ours.update(theirs)
            theirs.clear()
        old.replace_all_uses_with(new, replace_graph_outputs=True)
