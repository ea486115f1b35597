"""Adding nodes to a copy of a model, to watch or to disturb it.

Callers keep to operators that ONNX Runtime has for float in every opset.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import DOUBLE, FLOAT, element_type

_numbers = itertools.count()


def fresh_name() -> str:
    return f"onnx_norm.verify.{next(_numbers)}"


class Splice:
    """Collects new nodes, for the caller to place."""

    def __init__(self) -> None:
        self.nodes: list[ir.Node] = []

    def op(self, op_type: str, *operands: ir.Value | float | None, **attributes: Any) -> ir.Value:
        """A number takes the type of the first operand, and by default so does the result."""
        first = operands[0] if operands else None
        dtype = (isinstance(first, ir.Value) and first.dtype) or FLOAT
        inputs = [self.number(x, dtype) if isinstance(x, int | float) else x for x in operands]
        self.nodes.append(node := ir.node(op_type, inputs, attributes, name=fresh_name()))
        result = node.outputs[0]
        result.name = fresh_name()
        if op_type in ("Less", "Greater"):
            dtype = ir.DataType.BOOL
        result.type = ir.TensorType(ir.DataType.INT64 if op_type in ("Shape", "Size") else dtype)
        return result

    def number(self, number: float, dtype: ir.DataType = FLOAT) -> ir.Value:
        result = self.op("Constant", value=ir.tensor(np.array(number, dtype.numpy())))
        result.type = ir.TensorType(dtype)
        return result

    def cast(self, x: ir.Value, dtype: ir.DataType) -> ir.Value:
        if x.dtype == dtype:
            return x
        result = self.op("Cast", x, to=int(dtype))
        result.type = ir.TensorType(dtype)
        return result

    def real(self, x: ir.Value) -> ir.Value:
        return self.cast(x, DOUBLE if element_type(x) == DOUBLE else FLOAT)


def replace_result(value: ir.Value, make: Callable[[Splice, ir.Value], ir.Value]) -> None:
    """Readers of a node's result get what `make` computes from it, under the old name."""
    node, uses, splice = value.producer(), tuple(value.uses()), Splice()
    assert node is not None and node.graph is not None
    new = make(splice, value)
    node.graph.insert_after(node, splice.nodes)
    for reader, position in uses:
        reader.replace_input_with(position, new)
    name, value.name = value.name, fresh_name()
    new.name, new.shape = name, value.shape
    for position, output in enumerate(node.graph.outputs):
        if output is value:
            node.graph.outputs[position] = new
