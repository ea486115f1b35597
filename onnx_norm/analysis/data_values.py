"""Telling arithmetic on shapes from work on data."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.graphs import subgraphs
from onnx_norm.analysis.dataflow import reads_elements
from onnx_norm.analysis.facts import stored_tensor


class DataValues:
    """The values that depend on an input's elements. It follows nodes that are inserted later."""

    def __init__(self) -> None:
        self._known: dict[ir.Value, bool] = {}

    def __contains__(self, value: ir.Value) -> bool:
        pending = [value]
        while pending:
            node = (current := pending[-1]).producer()
            if node is None or any(subgraphs(node)):
                self._known[current] = stored_tensor(current) is None
            elif current not in self._known:
                operands = [x for x in node.inputs if x is not None and reads_elements(node)]
                if unknown := [x for x in operands if x not in self._known]:
                    pending += unknown
                    continue
                self._known[current] = any(self._known[x] for x in operands)
            pending.pop()
        return self._known[value]

    def reach(self, node: ir.Node) -> bool:
        return any(value in self for value in node.outputs)
