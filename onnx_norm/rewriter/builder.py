"""How rewrites insert nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import INTEGERS, STANDARD, element_type, type_name
from lowering.common.graphs import label, subgraphs
from lowering.common.schemas import FIRST_OPSET, history
from onnx_norm.analysis import inference
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS, stored_tensor
from onnx_norm.rewriter.workspace import WHY, Workspace
from onnx_norm.types.elements import convert, is_exact_in
from onnx_norm.types.signature import TypeSignature


class NeedsOpset(Exception):
    """An edit needs another opset than the model has."""

    def __init__(self, opset: int, reason: str) -> None:
        super().__init__(opset, reason)
        self.opset, self.reason = opset, reason

    def __str__(self) -> str:
        return f"{self.reason}, which takes opset {self.opset}"


class NodeBuilder:
    """Inserts nodes beside one node. Each has its type and shape at once, and says why."""

    def __init__(
        self, workspace: Workspace, anchor: ir.Node, why: str, *, after: bool = False
    ) -> None:
        assert anchor.graph is not None
        self.nodes: list[ir.Node] = []
        self.facts = workspace.facts
        self._workspace = workspace
        self._graph = anchor.graph
        self._anchor = anchor
        self._after = after
        self._why = why
        self.stem = label(anchor)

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
        workspace = self._workspace
        node = ir.Node("", op_type, inputs, num_outputs=results)
        node.name = workspace.node_names.fresh(f"{self.stem}/{op_type}")
        if (
            (signature := workspace.signature(node))
            and op_type == "Cast"
            and signature.schema.since_version == 1
        ):
            raise NeedsOpset(FIRST_OPSET, f"the rewrite of '{self.stem}' needs a newer Cast")
        if signature is None:
            first = history()[op_type][0].since_version
            raise NeedsOpset(first, f"the rewrite of '{self.stem}' needs {op_type}")
        node.metadata_props[WHY] = self._why
        for value in node.outputs:
            value.name = workspace.value_names.fresh(node.name)
        self._bind(node, {name: given for name, given in arguments.items() if given is not None})
        self._insert(node)
        workspace.infer(node)
        self._infer_shapes(node)
        return node.outputs

    def copy(
        self, node: ir.Node, inputs: Sequence[ir.Value | None], graphs: Mapping[str, ir.Graph]
    ) -> Sequence[ir.Value]:
        """Insert a node of any domain again, with its marks, on other operands and subgraphs."""
        attributes = {**node.attributes, **{n: ir.AttrGraph(n, g) for n, g in graphs.items()}}
        new = ir.Node(
            node.domain,
            node.op_type,
            inputs,
            [*attributes.values()],
            overload=node.overload,
            num_outputs=len(node.outputs),
            name=self._workspace.node_names.fresh(label(node)),
            metadata_props={WHY: self._why, **node.metadata_props},
        )
        new.meta.update(node.meta)
        for old, value in zip(node.outputs, new.outputs, strict=True):
            value.name = old.name and self._workspace.value_names.fresh(old.name)
            value.type, value.shape = old.type, old.shape
        self._insert(new)
        self._workspace.release(*new.outputs)  # Not every use of a copy needs all of it.
        return new.outputs

    def _insert(self, node: ir.Node) -> None:
        if self._graph is not self._anchor.graph:
            self._graph.append(node)
        elif self._after:
            self._graph.insert_after(self.nodes[-1] if self.nodes else self._anchor, node)
        else:
            self._graph.insert_before(self._anchor, node)
        self.nodes.append(node)
        self._workspace.inserted.add(node)
        self._workspace.touch(self._graph)

    def has(self, op_type: str) -> bool:
        """Whether the model's opset has this operator."""
        return self._workspace.signature(ir.Node("", op_type, [])) is not None

    def subgraph(
        self, inputs: Sequence[ir.Value], build: Callable[[], Sequence[ir.Value]]
    ) -> ir.Graph:
        """A graph of the nodes that `build` inserts, whose outputs are what it returns."""
        for value in inputs:
            value.name = self._workspace.value_names.fresh(f"{self.stem}/carried")
        graph = ir.Graph(inputs, [], nodes=[], name="body")
        self._workspace.enter(graph, self._anchor)
        outer = self._graph, self.nodes
        self._graph, self.nodes = graph, []
        graph.outputs.extend([self.op("Identity", value) for value in build()])
        self._workspace.release(*(y for node in self.nodes for y in node.outputs))
        self._graph, self.nodes = outer
        return graph

    def like(self, node: ir.Node, *inputs: ir.Value | None) -> Sequence[ir.Value]:
        """Insert the same operator, with the same attributes, on other operands."""
        return self.ops(node.op_type, inputs, node.attributes, len(node.outputs))

    def reshape_like(self, value: ir.Value, model: ir.Value) -> ir.Value:
        dims = self._workspace.facts.dims(model)
        return self.reshape(value, self.op("Shape", model), dims is None or not all(dims))

    def reshape(self, value: ir.Value, shape: ir.Value, may_be_empty: bool) -> ir.Value:
        """A 0 is a size. Before opset 14, that fails for some empty tensors."""
        signature = self._workspace.signature(ir.Node("", "Reshape", []))
        can_say = signature is not None and "allowzero" in signature.schema.attributes
        return self.op("Reshape", value, shape, allowzero=1 if may_be_empty and can_say else None)

    def constant(self, elements: npt.ArrayLike, dtype: DataType, stem: str = "") -> ir.Value:
        array = convert(np.asarray(elements), dtype)
        stem = stem or f"{self.stem}/constant"
        return self._workspace.constant(array, self._graph, stem, self._why)

    def weight(self, tensor: ir.TensorProtocol, stem: str) -> ir.Value:
        """Store a tensor without reading it."""
        return self._workspace.store(tensor, self._graph, stem, self._why)

    def cast(self, value: ir.Value, dtype: DataType, *, stores: bool = False) -> ir.Value:
        """The value in another type.

        A scalar or a short list of integers is stored in it, and with `stores` any constant. Other
        constants are weights, which keep their stored type.
        """
        source, facts = element_type(value), self._workspace.facts
        if source == dtype:
            return value
        limit = MAX_SHAPE_ELEMENTS if source in INTEGERS and dtype in INTEGERS else 1
        array = facts.constant(value) if stores else facts.constant(value, limit)
        if array is not None and dtype in STANDARD and (stores or array.ndim <= 1):
            if dtype.is_floating_point() or is_exact_in(array, dtype):
                return self.constant(array, dtype, f"{value.name}_{type_name(dtype)}")
        return self.op("Cast", value, to=dtype)

    def _bind(self, node: ir.Node, arguments: Mapping[str, Any]) -> None:
        signature = self._workspace.signature(node)
        formals = [] if signature is None else [p.name for p in signature.schema.inputs]
        for name, given in arguments.items():
            if name not in formals:
                self._require_attribute(node.op_type, name, signature)
                plain = given.item() if isinstance(given, np.ndarray) else given
                node.attributes[name] = _attribute(name, plain, signature)
                continue
            if not isinstance(given, ir.Value):
                array = np.asarray(given, None if isinstance(given, np.ndarray) else np.int64)
                given = self.constant(array, DataType.from_numpy(array.dtype))
            index = formals.index(name)
            node.resize_inputs(max(len(node.inputs), index + 1))
            node.replace_input_with(index, given)

    def _require_attribute(self, op_type: str, name: str, signature: TypeSignature | None) -> None:
        if signature is None or name in signature.schema.attributes:
            return
        for schema in history().get(op_type, ()):
            if schema.since_version > signature.schema.since_version and name in schema.attributes:
                reason = f"the rewrite of '{self.stem}' needs {op_type} with {name}"
                raise NeedsOpset(schema.since_version, reason)

    def _infer_shapes(self, node: ir.Node) -> None:
        facts = self._workspace.facts
        shapes = [facts.annotated_shape(value) for value in node.inputs]
        if node.op_type == "Cast":
            node.outputs[0].shape = shapes[0]
        elif (signature := self._workspace.signature(node)) and not any(subgraphs(node)):
            constants = {
                index: tensor.numpy()
                for index, value in enumerate(node.inputs)
                if value and (tensor := stored_tensor(value)) and tensor.size <= MAX_SHAPE_ELEMENTS
            }
            found = inference.infer(node, signature, shapes, constants)
            for value, result in zip(node.outputs, found, strict=True):
                value.shape = result.shape


# Inserts what replaces a node, and returns its results.
Build: TypeAlias = Callable[[NodeBuilder], ir.Value | Sequence[ir.Value | None]]


def _attribute(name: str, value: Any, signature: TypeSignature | None) -> ir.Attr:
    if isinstance(value, ir.Attr):
        return value
    # An empty list does not show what it is a list of.
    formal: Any = signature.schema.attributes.get(name) if signature else None
    kind = None if formal is None else ir.AttributeType(formal.type.value)
    return ir.convenience.convert_attribute(name, value, kind)
