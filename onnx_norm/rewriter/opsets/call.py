"""What converters take and give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import INT64, Array, element_type
from onnx_norm.analysis.facts import Facts
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.types.elements import is_exact_in
from onnx_norm.types.signature import TypeSignature

# An array is a constant that is not in the graph yet.
Operand: TypeAlias = ir.Value | Array | None
Replacement: TypeAlias = Callable[[NodeBuilder], list[ir.Value]]


class Untranslatable(Exception):
    """The other opset cannot say this."""


@dataclass(frozen=True, eq=False)
class Call:
    """An operator with its operands and attributes, as some opset names them.

    An edit that changes nothing returns the call itself, and so leaves its node alone.
    """

    op_type: str
    inputs: Sequence[Operand]
    attributes: Mapping[str, Any]
    results: int = 1
    # How many of the last results nothing reads.
    unread: int = 0

    @classmethod
    def of(cls, node: ir.Node) -> Call:
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        results = list(node.outputs)
        while len(results) > 1 and not results[-1].name:
            results.pop()
        read = [i for i, value in enumerate(results) if value.uses() or value.is_graph_output()]
        unread = len(results) - 1 - max(read, default=0)
        return cls(node.op_type, node.inputs, attributes, len(results), unread)

    def operand(self, index: int) -> Operand:
        return self.inputs[index] if index < len(self.inputs) else None

    def value(self, index: int) -> ir.Value:
        """An operand that every schema of the operator requires."""
        operand = self.inputs[index]
        assert isinstance(operand, ir.Value)
        return operand

    def with_operand(self, index: int, operand: Operand) -> Call:
        if self.operand(index) is operand:
            return self
        inputs = [*self.inputs, *[None] * (index + 1 - len(self.inputs))]
        inputs[index] = operand
        while inputs and inputs[-1] is None:
            inputs.pop()
        return replace(self, inputs=inputs)

    def with_attributes(self, **attributes: Any) -> Call:
        return replace(self, attributes={**self.attributes, **attributes})

    def without(self, *names: str) -> Call:
        kept = {name: value for name, value in self.attributes.items() if name not in names}
        return self if len(kept) == len(self.attributes) else replace(self, attributes=kept)

    def emit(self, b: NodeBuilder) -> list[ir.Value]:
        inputs = [None if operand is None else _as_value(b, operand) for operand in self.inputs]
        return list(b.ops(self.op_type, inputs, self.attributes, self.results))


@dataclass(frozen=True)
class Crossing:
    """One change of a schema, on the way to `opset`."""

    # The schemas that the call leaves and enters.
    left: TypeSignature
    entered: TypeSignature
    opset: int
    facts: Facts
    # Builds a call of the entered schema, after taking it the rest of the way.
    onward: Callable[[NodeBuilder, Call], list[ir.Value]]

    def attribute(self, call: Call, name: str) -> Any:
        return call.attributes.get(name, self.left.defaults.get(name))

    def constant(self, operand: Operand) -> Array | None:
        return self.facts.constant(operand) if isinstance(operand, ir.Value) else operand

    def required_constant(self, call: Call, index: int) -> Array:
        if (array := self.constant(call.operand(index))) is None:
            raise self.lacks(f"{call.op_type} with '{self.left.input_name(index)}' set at run time")
        return array

    def required_integers(self, call: Call, index: int) -> Array:
        """The operand is not repaired yet, so it may have any type."""
        array = self.required_constant(call, index)
        if array.dtype == bool or not is_exact_in(array, INT64):
            raise Untranslatable(f"its '{self.left.input_name(index)}' are not integers")
        return array.astype(np.int64)

    def dims(self, operand: Operand) -> list[int | None] | None:
        if isinstance(operand, ir.Value):
            return self.facts.dims(operand)
        return None if operand is None else list(operand.shape)

    def rank(self, call: Call) -> int:
        """That of the first operand."""
        if (dims := self.dims(call.operand(0))) is None:
            raise Untranslatable(f"opset {self.opset} needs the rank of its operand to be known")
        return len(dims)

    def dtype(self, call: Call, index: int = 0) -> DataType:
        if isinstance(operand := call.operand(index), np.ndarray):
            return DataType.from_numpy(operand.dtype)
        if (dtype := element_type(operand)) is None:
            raise Untranslatable(f"opset {self.opset} needs the type of its operand to be known")
        return dtype

    def lacks(self, what: str) -> Untranslatable:
        return Untranslatable(f"opset {self.opset} has no {what}")


# Gives the call as the entered schema says it, or a plan that reaches the final opset.
Converter: TypeAlias = Callable[[Call, Crossing], Call | Replacement]


def _as_value(b: NodeBuilder, operand: ir.Value | Array) -> ir.Value:
    if isinstance(operand, np.ndarray):
        return b.constant(operand, DataType.from_numpy(operand.dtype))
    return operand
