"""Which values depend on which, through subgraphs too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

from lowering.common.graphs import subgraphs


def reads_elements(node: ir.Node) -> bool:
    return node.op_type not in ("Shape", "Size")


def behind(
    values: Iterable[ir.Value], through: Callable[[ir.Node], bool] = lambda _: True
) -> Iterator[ir.Value]:
    """The values, and all that they are computed from by nodes that `through` accepts."""
    pending = list(values)
    seen = set(pending)
    while pending:
        yield (value := pending.pop())
        if (node := value.producer()) is None or not through(node):
            continue
        results = (result for _, graph in subgraphs(node) for result in graph.outputs)
        for source in (*node.inputs, *results):
            if source is not None and source not in seen:
                seen.add(source)
                pending.append(source)


def inputs_behind(values: Iterable[ir.Value], graph: ir.Graph) -> list[str]:
    """The names of the graph's inputs whose elements can affect these values."""
    found = set(behind(values, reads_elements))
    return [str(value.name) for value in graph.inputs if value in found]
