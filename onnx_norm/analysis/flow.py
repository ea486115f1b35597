"""Where a value's element type travels."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import onnx_ir as ir

from onnx_norm.analysis.scopes import Scopes
from onnx_norm.types.signature import TypeSignature

# These give their first operand's elements, in a container or out of one.
_CONTAINERS = frozenset(
    """ConcatFromSequence Optional OptionalGetElement SequenceAt SequenceConstruct
    SplitToSequence""".split()  # noqa: SIM905
)


def heirs(
    value: ir.Value,
    signature_of: Callable[[ir.Node], TypeSignature | None],
    scopes: Scopes,
    through: Callable[[ir.Node], bool] = lambda _: True,
) -> list[ir.Value]:
    """The value and, nearest first, those that have its element type in a valid model."""
    found, seen = [value], {value}
    for current in found:
        following = list(_outside(current, scopes))
        for node, index in current.uses():
            if (signature := signature_of(node)) and signature.inputs and through(node):
                following += _results(node, index, signature)
        for heir in following:
            if heir not in seen:
                seen.add(heir)
                found.append(heir)
    return found


def across_subgraphs(value: ir.Value, scopes: Scopes) -> Iterator[ir.Value]:
    """What the value becomes as it enters a Loop, goes round it, or leaves any subgraph."""
    yield from _outside(value, scopes)
    carried = [(node, index) for node, index in value.uses() if node.op_type == "Loop"]
    yield from (loop.outputs[index - 2] for loop, index in carried if index >= 2)
    if value.graph is not None and (owner := scopes.owner(value.graph)):
        carried += [(owner, 1 + i) for i, y in enumerate(value.graph.outputs) if y is value]
    for node, index in carried:
        if (body := node.attributes.get_graph("body")) and index >= 2:
            yield from body.inputs[index : index + 1] if node.op_type == "Loop" else body.inputs


def _results(node: ir.Node, index: int, signature: TypeSignature) -> list[ir.Value]:
    if node.op_type == "Loop":
        body = node.attributes.get_graph("body")
        return [body.inputs[index]] if body and 2 <= index < len(body.inputs) else []
    if node.op_type in _CONTAINERS and (index == 0 or node.op_type == "SequenceConstruct"):
        return list(node.outputs)
    if (variable := signature.input_variable(index)) in signature.heterogeneous:
        return []
    return [node.outputs[place] for place in signature.results(node, variable)]


def _outside(value: ir.Value, scopes: Scopes) -> Iterator[ir.Value]:
    """The results of an If, a Loop or a Scan that this output of its subgraph becomes."""
    graph = value.graph
    if graph is not None and value.is_graph_output() and (owner := scopes.owner(graph)):
        outputs = graph.outputs[1:] if owner.op_type == "Loop" else graph.outputs
        yield from (y for y, given in zip(owner.outputs, outputs, strict=False) if given is value)
