"""How large the constants alone make a value, if the data is of ordinary size."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOATS, element_type
from onnx_norm.analysis.data_values import DataValues
from onnx_norm.files.converted import pieces
from onnx_norm.passes.floats.stored import held_tensor
from onnx_norm.types.semantics import Semantics, semantics

_ADDING = frozenset({"Abs", "Add", "Cast", "Max", "Mean", "Neg", "Relu", "Sub", "Sum"})
# The attributes that scale a result, or stand in it.
_SCALES = ("alpha", "beta", "bias", "gamma", "value", "extrapolation_value")
# Two such factors overflow.
_LARGE = 256


class Gains:
    """`visit` each node in order. Data, and what any other operator gives, counts as 1."""

    def __init__(self, peaks: Mapping[ir.Value, float], masked: Set[ir.Value]) -> None:
        self._sizes = {v: p for v, p in peaks.items() if held_tensor(v) is not None}
        self._masked, self._data = masked, DataValues()
        self._least: dict[ir.Value, float] = {}

    def visit(self, node: ir.Node) -> float:
        """The size of its results."""
        size = self._size_of(node) if self._masked.isdisjoint(node.outputs) else 1
        self._sizes |= dict.fromkeys(node.outputs, size)
        return size

    def least(self, value: ir.Value) -> float:
        """The least magnitude, other than 0, of a float that is stored or is the root of one."""
        if (tensor := held_tensor(value)) is not None:
            if value not in self._least:
                sizes = (np.abs(piece.astype(float)) for piece in pieces(tensor))
                self._least[value] = min((x[x > 0].min(initial=math.inf) for x in sizes), default=1)
            return self._least[value]
        node = value.producer()
        if node and node.op_type == "Sqrt" and node.inputs[0] and value not in self._data:
            return math.sqrt(self.least(node.inputs[0]))
        return self._sizes.get(value) or 1

    def _size_of(self, node: ir.Node) -> float:
        floats = [x for x in node.inputs if x is not None and element_type(x) in FLOATS]
        sizes = [self._sizes.get(x, 1) for x in floats]
        if node.outputs and held_tensor(node.outputs[0]) is not None:
            return self._sizes.get(node.outputs[0], 1)
        if node.op_type == "Mul":
            return math.prod(sizes)
        if node.op_type == "Div" and floats:
            return sizes[0] / self.least(floats[1])
        if node.op_type in ("Add", "Sub", "Sum") and (large := [x for x in sizes if x >= _LARGE]):
            return sum(large)
        # Ordinary weights are taken to keep the size, or else every deep network would overflow.
        product = math.prod(sizes[:2]) if sizes[1:] and sizes[1] >= _LARGE else 1
        if node.op_type in ("Conv", "MatMul"):
            return product
        if node.op_type == "Gemm":
            alpha, beta = (abs(node.attributes.get_float(name, 1)) for name in ("alpha", "beta"))
            return max([alpha * product, *(beta * size for size in sizes[2:])])
        is_passed = node.op_type in _ADDING or semantics(node) is Semantics.DATA_MOVEMENT
        scales = (each for name in _SCALES if (each := node.attributes.get(name)) is not None)
        given = [abs(each.as_float()) for each in scales if each.type == ir.AttributeType.FLOAT]
        return max([*((sizes or [1]) if is_passed else [1]), *filter(math.isfinite, given)])
