"""Keeping a 16-bit model's matrix products in 16 bits, when a stray float reaches them.

Only the operands of a product are narrowed, so whatever else is computed in float stays exact.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOATS_16, element_type, type_name
from lowering.common.traits import Trait, has_trait
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Retype


class StrayFloats:
    """It follows the repair, node by node."""

    def __init__(self, context: Context) -> None:
        graph = context.model.graph
        types = {element_type(value) for value in (*graph.inputs, *graph.initializers.values())}
        # An output in float that is no cast shows that the model is meant to end up in float.
        ends_in_float = any(
            element_type(y) == FLOAT and ((node := y.producer()) is None or node.op_type != "Cast")
            for y in graph.outputs
        )
        self._is_half_model = not types.isdisjoint(FLOATS_16) and not ends_in_float
        # Floats that come from a Cast, and those that promotion made of 16-bit values.
        self._cast = set[ir.Value]()
        self._promoted: dict[ir.Value, DataType] = {}

    def narrowing(self, node: ir.Node) -> Decision | None:
        """Ask before the node is repaired, while its annotations are the model's own."""
        if not self._is_half_model or not has_trait(node, Trait.PRODUCT):
            return None
        floats = {i: x for i, x in enumerate(node.inputs) if x and element_type(x) == FLOAT}
        halves = {t for x in node.inputs if (t := element_type(x)) and t in FLOATS_16}
        is_stray = all(x in self._promoted or (halves and x in self._cast) for x in floats.values())
        if element_type(node.outputs[0]) == FLOAT or not is_stray:
            return None
        halves |= {self._promoted[x] for x in floats.values() if x in self._promoted}
        if not floats or len(halves) != 1:
            return None
        [dtype] = halves
        reason = f"a stray float is cast back to {type_name(dtype)}, the model's own type"
        return Retype(Code.PROMOTION, reason, dict.fromkeys(floats, dtype), grade=Grade.ROUNDING)

    def follow(self, node: ir.Node, operands: Sequence[ir.Value | None], is_meant: bool) -> None:
        """After the node's repair. `operands` are those from before it."""
        if not self._is_half_model or is_meant or has_trait(node, Trait.PRODUCT):
            return
        results = [y for y in node.outputs if element_type(y) == FLOAT]
        if node.op_type == "Cast" or any(x in self._cast for x in operands):
            self._cast.update(results)
        for x in operands if node.op_type != "Cast" else ():
            if x and (dtype := self._promoted.get(x, element_type(x))) and dtype in FLOATS_16:
                self._promoted |= dict.fromkeys(results, dtype)
