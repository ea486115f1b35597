"""What inserting a node needs of the model: fresh names, types, and a place for constants."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import onnx_ir as ir

from lowering.common.dtypes import Array
from lowering.common.graphs import all_graphs, defined_values
from onnx_norm.analysis import inference
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS, Facts
from onnx_norm.analysis.scopes import Scopes
from onnx_norm.files.preserve import preserved
from onnx_norm.report import Code
from onnx_norm.types.signature import TypeSignature

WHY = "onnx_norm.why"
STATED_PRECISION = f"{Code.TARGET_TYPE}: its operator computes in this precision"
# Before this version, an initializer also had to be a graph input.
IR_WITH_PLAIN_INITIALIZERS = 4
_OPSET_WITH_ANY_CONSTANT = 9


def is_models_own(cast: ir.Node) -> bool:
    """Whether the model's author asked for this Cast, perhaps as a CastLike or a precision."""
    why = cast.metadata_props.get(WHY)
    return why in (None, STATED_PRECISION) or str(why).startswith(f"{Code.CAST_LIKE}:")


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


class Workspace:
    """A model that is being edited, and the record of the edits."""

    def __init__(
        self,
        model: ir.Model,
        scopes: Scopes,
        facts: Facts,
        signature: Callable[[ir.Node], TypeSignature | None],
    ) -> None:
        self.facts = facts
        self.signature = signature
        self.count = 0
        self.edited: set[ir.Graph] = set()
        graphs = list(all_graphs(model))
        self._pinned = preserved(model).pinned
        self.value_names = Names({v.name for g in graphs for v in defined_values(g)} | self._pinned)
        self.node_names = Names({node.name for graph in graphs for node in graph})
        self.inserted: set[ir.Node] = set()
        # The 16-bit results that were computed in float. Each is a Cast of that float.
        self.rounded: set[ir.Value] = set()
        # The Casts that only give a value its type back, and so change nothing.
        self.restores: set[ir.Node] = set()
        self._model = model
        self._was_old = model.ir_version < IR_WITH_PLAIN_INITIALIZERS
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

    def constant(self, array: Array, graph: ir.Graph, stem: str, why: str) -> ir.Value:
        """A stored tensor that all of `graph` can read. Small ones are stored once."""
        root = self._scopes.root(graph)
        key = (root, array.dtype, array.shape, array.size <= MAX_SHAPE_ELEMENTS and array.tobytes())
        if (known := self._constants.get(key)) is not None and known.graph is not None:
            return known
        value = self.store(ir.tensor(array), graph, stem, why)
        if array.size <= MAX_SHAPE_ELEMENTS:
            self._constants[key] = value
        return value

    def store(self, tensor: ir.TensorProtocol, graph: ir.Graph, stem: str, why: str) -> ir.Value:
        root = self._scopes.root(graph)
        tensor.name = name = self.value_names.fresh(stem)
        shape = ir.Shape(tensor.shape.numpy())
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=shape)
        if self._scopes.is_function_body(root) or self._wants_constant_nodes():
            node = ir.node(
                "Constant", [], {"value": tensor}, outputs=[value], name=self.node_names.fresh(name)
            )
            node.metadata_props[WHY] = why
            root.insert_before(root[0], node)
        else:
            value.const_value = tensor
            value.metadata_props[WHY] = why
            root.register_initializer(value)
            self._model.ir_version = max(self._model.ir_version, IR_WITH_PLAIN_INITIALIZERS)
        self._released.append(value)
        return value

    def release(self, *values: ir.Value) -> None:
        """Let the next sweep remove these values, if nothing reads them."""
        self._released += values

    def is_listed_weight(self, value: ir.Value) -> bool:
        """Whether this input is one only because an old model had to list its weights there."""
        return self._was_old and value.const_value is not None

    def _wants_constant_nodes(self) -> bool:
        """In an old model an initializer would be an input too. Older Constants are floats."""
        is_old = self._model.ir_version < IR_WITH_PLAIN_INITIALIZERS
        return is_old and self._model.opset_imports.get("", 0) >= _OPSET_WITH_ANY_CONSTANT

    def enter(self, graph: ir.Graph, beside: ir.Node) -> None:
        """Record a subgraph that has no node yet, and reads what `beside` can."""
        self._scopes.enter(graph, beside, "body")

    def touch(self, graph: ir.Graph | None) -> None:
        """Record an edit in this graph."""
        assert graph is not None
        self.count += 1
        self.edited.add(self._scopes.root(graph))
