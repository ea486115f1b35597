"""How far each output may be from its baseline."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_norm.analysis.scopes import nested_graphs, subgraphs
from onnx_norm.types.elements import element_type

# By the width of the narrowest float that takes part.
TOLERANCES = {16: 2e-2, 32: 1e-4, 64: 1e-9}


def tolerance(output: ir.Value, model: ir.Model) -> float:
    """For an output of a typed model."""
    types = {element_type(value) for value in _behind(output, model)}
    widths = [dtype.bitwidth for dtype in types if dtype and dtype.is_floating_point()]
    return TOLERANCES[max(min(widths, default=32), min(TOLERANCES))]


def _behind(output: ir.Value, model: ir.Model) -> Iterator[ir.Value]:
    pending, seen = [output], {output}
    while pending:
        yield (value := pending.pop())
        if (node := value.producer()) is None:
            continue
        bodies = [graph for _, graph in subgraphs(node)]
        if (function := model.functions.get(node.op_identifier())) is not None:
            bodies.append(function.graph)
        inner = (
            result for body in bodies for graph in nested_graphs(body) for result in graph.outputs
        )
        for source in {*node.inputs, *inner} - seen:
            if source is not None:
                seen.add(source)
                pending.append(source)
