"""The graph edits that all passes share. Nothing else inserts, removes or renames."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.analysis import inference
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS, Facts, stored_tensor
from onnx_norm.analysis.scopes import Scopes, all_graphs, defined_values, label, subgraphs
from onnx_norm.types.elements import (
    INTEGERS,
    ORDINARY,
    Array,
    convert,
    element_type,
    is_exact_in,
    type_name,
)
from onnx_norm.types.signature import Signature

WHY = "onnx_norm.why"
# Before this version, an initializer also had to be a graph input.
_IR_WITH_PLAIN_INITIALIZERS = 4


class Names:
    """Hands out names that are not taken."""

    def __init__(self, taken: set[str | None]) -> None:
        self._taken = taken
        self._tries: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._tries[stem] += 1
            name = f"{stem}_{self._tries[stem]}"
        self._taken.add(name)
        return name


class Editor:
    """Edits that keep names, annotations and the graph's interface in order."""

    def __init__(
        self,
        model: ir.Model,
        scopes: Scopes,
        facts: Facts,
        signature: Callable[[ir.Node], Signature | None],
    ) -> None:
        self.facts = facts
        self.signature = signature
        self.count = 0
        self.edited: set[ir.Graph] = set()
        graphs = list(all_graphs(model))
        self.value_names = Names({value.name for g in graphs for value in defined_values(g)})
        self.node_names = Names({node.name for graph in graphs for node in graph})
        self.inserted: set[ir.Node] = set()
        self._model = model
        self._scopes = scopes
        self._constants: dict[object, ir.Value] = {}
        self._released: list[ir.Value] = []

    def infer(self, node: ir.Node) -> None:
        """Give the node's results the types that follow from its operands, where those do."""
        if (signature := self.signature(node)) is not None and signature.outputs:
            for value, found in zip(
                node.outputs, inference.result_types(node, signature), strict=True
            ):
                if found is not None and found != value.type:
                    value.type = found
                    self.facts.forget(value)

    def retype(
        self,
        node: ir.Node,
        operands: Mapping[int, DataType],
        results: Mapping[int, DataType],
        why: str,
    ) -> list[ir.Node]:
        """Cast some operands, then some results. Returns the node among its new neighbours."""
        builder = Builder(self, node, why)
        for index, dtype in operands.items():
            operand = node.inputs[index]
            assert operand is not None
            self.set_operand(node, index, builder.cast(operand, dtype))
        self.infer(node)
        after = [
            self.cast_result(value, dtype, why)
            for index, dtype in results.items()
            if element_type(value := node.outputs[index]) != dtype and value.name
        ]
        return [*builder.nodes, node, *after]

    def cast_result(self, value: ir.Value, dtype: DataType, why: str) -> ir.Node:
        """Put a Cast, which takes over its name, between a node's result and all its readers."""
        producer = value.producer()
        assert producer is not None
        builder = Builder(self, producer, why, after=True)
        cast = builder.op("Cast", value, to=dtype)
        self._succeed(value, cast)
        builder.nodes[0].replace_input_with(0, value)
        value.name = self.value_names.fresh(f"{cast.name}_{type_name(element_type(value))}")
        return builder.nodes[0]

    def rewrite(
        self,
        node: ir.Node,
        build: Callable[[Builder], ir.Value | Sequence[ir.Value | None]],
        why: str,
    ) -> list[ir.Node]:
        """Replace a node with what `build` makes. Returns the new nodes."""
        builder = Builder(self, node, why)
        built = build(builder)
        unnamed = {value for new in builder.nodes for value in new.outputs}
        results = [built] if isinstance(built, ir.Value) else built
        for old, new in zip(node.outputs, results, strict=False):
            if new is None or not old.name:
                continue
            if new not in unnamed and not old.is_graph_output():
                old.replace_all_uses_with(new)
                continue
            if new not in unnamed and not _can_be_renamed(new, node.graph):
                new = builder.op("Identity", new)
            unnamed.discard(new)
            self._succeed(old, new)
        if builder.nodes:
            heir = builder.nodes[-1]
            heir.name, heir.doc_string = node.name or heir.name, node.doc_string
            heir.metadata_props.update({**node.metadata_props, WHY: why})
        self._remove(node)
        return builder.nodes

    def detach_output(self, graph: ir.Graph, index: int, why: str) -> None:
        """Give a subgraph's output a value of its own, whose type can change alone."""
        value = graph.outputs[index]
        node = ir.Node(
            "", "Identity", [value], name=self.node_names.fresh(f"{value.name}/Identity")
        )
        result = node.outputs[0]
        result.name = self.value_names.fresh(f"{value.name}_out")
        result.type, result.shape = value.type, value.shape
        node.metadata_props[WHY] = why
        graph.append(node)
        graph.outputs[index] = result
        self.inserted.add(node)
        self.touch(graph)

    def set_operand(self, node: ir.Node, index: int, value: ir.Value) -> None:
        if (old := node.inputs[index]) is not None:
            self._released.append(old)
        node.replace_input_with(index, value)
        self.touch(node.graph)

    def constant(self, array: Array, graph: ir.Graph, stem: str, why: str) -> ir.Value:
        """A stored tensor that all of `graph` can read. Small ones are stored once."""
        root = self._scopes.root(graph)
        key = (root, array.dtype, array.shape, array.tobytes())
        if (known := self._constants.get(key)) is not None and _is_attached(known):
            return known
        name = self.value_names.fresh(stem)
        tensor = ir.tensor(array, name=name)
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(array.shape))
        if self._scopes.is_function_body(root):  # Functions have no initializers.
            node = ir.node(
                "Constant", [], {"value": tensor}, outputs=[value], name=self.node_names.fresh(name)
            )
            node.metadata_props[WHY] = why
            root.insert_before(root[0], node)
        else:
            value.const_value = tensor
            value.metadata_props[WHY] = why
            root.register_initializer(value)
            self._model.ir_version = max(self._model.ir_version, _IR_WITH_PLAIN_INITIALIZERS)
        if array.size <= MAX_SHAPE_ELEMENTS:
            self._constants[key] = value
        self._released.append(value)
        return value

    def sweep(self) -> None:
        """Remove what our edits left without a reader. What was dead before stays."""
        while self._released:
            for value in dict.fromkeys(self._take_released()):
                node = value.producer()
                if node is None:
                    if value.is_initializer() and not value.is_graph_input() and _is_dead(value):
                        assert value.graph is not None and value.name is not None
                        del value.graph.initializers[value.name]
                elif node.graph is not None and all(map(_is_dead, node.outputs)):
                    if not node.domain and not any(subgraphs(node)):
                        self._remove(node)

    def touch(self, graph: ir.Graph | None) -> None:
        """Record an edit in this graph."""
        assert graph is not None
        self.count += 1
        self.edited.add(self._scopes.root(graph))

    def _take_released(self) -> list[ir.Value]:
        released, self._released = self._released, []
        return released

    def _remove(self, node: ir.Node) -> None:
        assert node.graph is not None
        self.touch(node.graph)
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


class Builder:
    """Inserts nodes beside one node. Each has its type and shape at once, and says why."""

    def __init__(self, editor: Editor, anchor: ir.Node, why: str, *, after: bool = False) -> None:
        assert anchor.graph is not None
        self.nodes: list[ir.Node] = []
        self._editor = editor
        self._graph = anchor.graph
        self._anchor = anchor
        self._after = after
        self._why = why
        self._stem = label(anchor)

    def op(self, op_type: str, *inputs: ir.Value | None, **arguments: Any) -> ir.Value:
        """Insert a node with one result.

        A keyword is an attribute or an operand, whichever the model's opset makes it.
        """
        return self.ops(op_type, inputs, arguments, 1)[0]

    def ops(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        arguments: Mapping[str, Any],
        results: int,
    ) -> Sequence[ir.Value]:
        editor = self._editor
        node = ir.Node("", op_type, inputs, num_outputs=results)
        node.name = editor.node_names.fresh(f"{self._stem}/{op_type}")
        node.metadata_props[WHY] = self._why
        for value in node.outputs:
            value.name = editor.value_names.fresh(node.name)
        self._bind(node, {name: given for name, given in arguments.items() if given is not None})
        if self._after:
            self._graph.insert_after(self.nodes[-1] if self.nodes else self._anchor, node)
        else:
            self._graph.insert_before(self._anchor, node)
        self.nodes.append(node)
        editor.inserted.add(node)
        editor.touch(self._graph)
        editor.infer(node)
        self._infer_shapes(node)
        return node.outputs

    def like(self, node: ir.Node, *inputs: ir.Value | None) -> Sequence[ir.Value]:
        """Insert the same operator, with the same attributes, on other operands."""
        return self.ops(node.op_type, inputs, node.attributes, len(node.outputs))

    def constant(self, elements: npt.ArrayLike, dtype: DataType, stem: str = "") -> ir.Value:
        array = convert(np.asarray(elements), dtype)
        stem = stem or f"{self._stem}/constant"
        return self._editor.constant(array, self._graph, stem, self._why)

    def cast(self, value: ir.Value, dtype: DataType) -> ir.Value:
        """The value in another type. A scalar or a short list of integers is stored in it."""
        source = element_type(value)
        if source == dtype:
            return value
        if dtype in ORDINARY:
            limit = MAX_SHAPE_ELEMENTS if source in INTEGERS and dtype in INTEGERS else 1
            array = self._editor.facts.constant(value, limit)
            is_weight = array is not None and array.ndim > 1
            if array is not None and not is_weight:
                if dtype.is_floating_point() or is_exact_in(array, dtype):
                    return self.constant(array, dtype, f"{value.name}_{type_name(dtype)}")
        return self.op("Cast", value, to=dtype)

    def _bind(self, node: ir.Node, arguments: Mapping[str, Any]) -> None:
        signature = self._editor.signature(node)
        formals = [] if signature is None else [p.name for p in signature.schema.inputs]
        for name, given in arguments.items():
            if name not in formals:
                plain = given.item() if isinstance(given, np.ndarray) else given
                node.attributes[name] = ir.convenience.convert_attribute(name, plain)
                continue
            if not isinstance(given, ir.Value):
                array = np.asarray(given, None if isinstance(given, np.ndarray) else np.int64)
                given = self.constant(array, DataType.from_numpy(array.dtype))
            index = formals.index(name)
            node.resize_inputs(max(len(node.inputs), index + 1))
            node.replace_input_with(index, given)

    def _infer_shapes(self, node: ir.Node) -> None:
        facts = self._editor.facts
        shapes = [
            None if value is None else facts.shape(value) if value.shape is None else value.shape
            for value in node.inputs
        ]
        if node.op_type == "Cast":
            node.outputs[0].shape = shapes[0]
        elif (signature := self._editor.signature(node)) is not None:
            constants = {
                index: tensor.numpy()
                for index, value in enumerate(node.inputs)
                if value and (tensor := stored_tensor(value)) and tensor.size <= MAX_SHAPE_ELEMENTS
            }
            found = inference.infer(node, signature, shapes, constants)
            for value, result in zip(node.outputs, found, strict=True):
                value.shape = result.shape


def _can_be_renamed(value: ir.Value, graph: ir.Graph | None) -> bool:
    producer = value.producer()
    return producer is not None and producer.graph is graph and not value.is_graph_output()


def _is_dead(value: ir.Value) -> bool:
    return not value.is_graph_output() and not value.uses()


def _is_attached(value: ir.Value) -> bool:
    return value.graph is not None
