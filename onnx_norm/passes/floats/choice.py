"""The float type that each node gets, and why if that is not the one asked for."""

from __future__ import annotations

import dataclasses
import itertools
import math

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import (
    DOUBLE,
    FLOAT,
    FLOAT16,
    FLOATS,
    element_type,
    finite_range,
    type_name,
)
from lowering.common.graphs import defined_values, label
from lowering.common.schemas import history
from onnx_norm.analysis.dataflow import reads_elements
from onnx_norm.errors import InputError
from onnx_norm.passes.floats.keep import COORDINATES, Float32Nodes
from onnx_norm.passes.floats.masks import MASK_SIZES, masks
from onnx_norm.passes.floats.stored import stored_peaks
from onnx_norm.passes.roundings import explicit_roundings
from onnx_norm.rewriter.context import Context

# In `metadata_props`: the node was left in another type by a conversion to this one.
MARK = "onnx_norm.floats"
_TENSOR_ATTRIBUTES = (ir.AttributeType.TENSOR, ir.AttributeType.TENSORS)


def float_name(dtype: DataType) -> str:
    return "float32" if dtype == FLOAT else type_name(dtype)


def floats_in(node: ir.Node) -> list[DataType]:
    """The float types of its operands and results, and of the elements of sequences among them."""
    types = (value.type for value in (*node.inputs, *node.outputs) if value is not None)
    return [kind.dtype for kind in types if kind is not None and kind.dtype in FLOATS]


class Choice:
    """It is made once, before any type changes."""

    def __init__(self, context: Context, goal: DataType) -> None:
        self._context, self._goal = context, goal
        nodes = [node for graph in context.graphs for node in graph]
        self.floats = {node: floats_in(node) for node in nodes}
        self.peaks = self._measured() | stored_peaks(context, goal)
        self._masks, masked = masks(context.model.graph, self.peaks, MASK_SIZES[goal])
        self._kept = Float32Nodes(context, self.peaks, masked) if goal == FLOAT16 else None
        self._asked = self._asked_for(nodes)
        self._lacking = {node for node in nodes if self._kept and self._is_lacking(node)}
        for node in nodes:
            if node.metadata_props.get(MARK, "").partition(":")[0] != float_name(goal):
                node.metadata_props.pop(MARK, None)
        self._boxed = {node for node in nodes if _has_boxed_floats(node)}
        self._fixed = {n: why for n in nodes if self.floats[n] and (why := self._obstacle(n))}
        if goal == FLOAT:
            self._fixed |= dict.fromkeys(explicit_roundings(context), "the model rounds on purpose")
        main = context.model.graph
        if any(map(_is_boxed_float, (*main.inputs, *main.outputs))) or any(
            node in self._fixed for node in self._boxed
        ):
            self._fixed |= dict.fromkeys(self._boxed, "the type of a sequence or optional is given")
        self._fixed |= {node: "" for node in nodes if MARK in node.metadata_props}
        self._bypassed = {n for n in nodes if n.op_type == "Cast" and len(self.floats[n]) == 2}
        self._bypassed -= self._fixed.keys()

    def is_fixed(self, node: ir.Node) -> bool:
        """Whether it keeps all its types."""
        return node in self._fixed

    def is_bypassed(self, node: ir.Node) -> bool:
        """A Cast between floats is not needed: each reader asks for its own type."""
        return node in self._bypassed

    def does_not_fit(self, value: ir.Value) -> bool:
        return self._kept is not None and self._kept.does_not_fit(value)

    def limit(self, value: ir.Value) -> float:
        """What a mask is cut to. The greatest double only says "no bound", and stays that."""
        if value in self._masks:
            return MASK_SIZES[self._goal]
        return (
            finite_range(FLOAT)[1] if self.peaks.get(value) == finite_range(DOUBLE)[1] else math.inf
        )

    def reason(self, node: ir.Node) -> str:
        """Why the node does not get the type that was asked for, if it does not."""
        if node in self._fixed:
            return self._fixed[node]
        if self._kept is None or not self.floats[node] or _reads_any_type(node):
            return ""
        if node in self._asked:
            return "that was asked for"
        if node in self._boxed:
            return "it works on a sequence or an optional"
        if not self._takes(node, FLOAT16):
            return "its schema has no float16"
        if reason := self._kept.reasons.get(node):
            return reason
        return f"{self._context.target.name} lacks it in float16" if node in self._lacking else ""

    def type_in(self, node: ir.Node, dtype: DataType) -> DataType:
        """What the node's values of this type become."""
        if node in self._fixed:
            return dtype
        if node in self._asked and node not in self._boxed:
            return FLOAT
        return FLOAT if dtype != self._goal and self.reason(node) else self._goal

    def operand_types(self, node: ir.Node) -> dict[int, DataType]:
        """For each float operand whose type matters."""
        signature, types = self._context.signature(node), {}
        for index, value in enumerate(node.inputs):
            if (old := element_type(value)) is None or old not in FLOATS:
                continue
            if signature is None or node in self._fixed:
                types[index] = old
            elif not _reads_any_type(node):
                is_coordinate = index in COORDINATES.get(node.op_type, ()) and old != self._goal
                first = FLOAT if is_coordinate else self.type_in(node, old)
                allowed = signature.allowed[signature.input_variable(index)]
                types[index] = next(t for t in (first, FLOAT, old) if t in allowed or t == old)
        return types

    def _takes(self, node: ir.Node, dtype: DataType) -> bool:
        """Whether its first float, operand or result, can have this type."""
        signature = self._context.signature(node)
        assert signature is not None
        variables = itertools.chain(
            ((signature.input_variable(i), x) for i, x in enumerate(node.inputs)),
            ((signature.output_variable(i), y) for i, y in enumerate(node.outputs)),
        )
        first = next((name for name, value in variables if element_type(value) in FLOATS), None)
        return first is None or dtype in signature.allowed[first]

    def _is_lacking(self, node: ir.Node) -> bool:
        """Whether the target runs it in float32, and would not in float16."""
        context = self._context
        signature = context.signature(node)
        if (
            node.domain
            or signature is None
            or node.op_type == "Cast"
            or not context.target.operators
        ):
            return False
        use = context.use_of(node)

        def runs(dtype: DataType) -> bool:
            floats = (
                v for v, t in use.types.items() if t in FLOATS and dtype in signature.allowed[v]
            )
            types = {**use.types, **dict.fromkeys(floats, dtype)}
            return context.target.check(dataclasses.replace(use, types=types)).runs

        return runs(FLOAT) and not runs(FLOAT16)

    def _obstacle(self, node: ir.Node) -> str:
        if self._context.signature(node) is None:
            return "its operator is unknown"
        if any(value is not None and value.type is None for value in node.inputs):
            return "an operand's type is unknown"
        has_tensors = any(each.type in _TENSOR_ATTRIBUTES for each in node.attributes.values())
        if (node.domain and has_tensors) or (node.op_type == "Optional" and node.attributes):
            return "its attributes have that type"
        is_text = node.op_type == "Cast" and element_type(node.outputs[0]) == DataType.STRING
        return "its result depends on the type" if is_text or node.op_type == "BitCast" else ""

    def _asked_for(self, nodes: list[ir.Node]) -> set[ir.Node]:
        names = self._context.options.keep_float32
        if not names:
            return set()
        known = {n: {n.op_type, label(n), self._context.scopes.path(n)} for n in nodes}
        if unknown := sorted(names.difference(*known.values(), history())):
            raise InputError(f"there is no operator or node '{unknown[0]}' to keep in float32")
        return {node for node in nodes if not names.isdisjoint(known[node])}

    def _measured(self) -> dict[ir.Value, float]:
        if (measure := self._context.options.measure_peaks) is None:
            return {}
        by_name = measure(self._context.model)
        values = (value for graph in self._context.graphs for value in defined_values(graph))
        return {value: by_name[str(value.name)] for value in values if value.name in by_name}


def _reads_any_type(node: ir.Node) -> bool:
    is_cast = node.op_type == "Cast" and element_type(node.outputs[0]) not in FLOATS
    return not node.domain and (is_cast or not reads_elements(node))


def _is_boxed_float(value: ir.Value | None) -> bool:
    kind = None if value is None else value.type
    return isinstance(kind, ir.SequenceType | ir.OptionalType) and kind.dtype in FLOATS


def _has_boxed_floats(node: ir.Node) -> bool:
    return any(map(_is_boxed_float, (*node.inputs, *node.outputs)))
