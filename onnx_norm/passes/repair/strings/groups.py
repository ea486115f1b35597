"""Finding the tensors of strings that must share one list of names."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import element_type
from lowering.common.graphs import defined_values, nested_graphs
from onnx_norm.types.domains import ML

# These give elements of their first operand, whatever its type.
_MOVERS = frozenset(
    """ArrayFeatureExtractor Compress Expand Flatten Gather GatherElements GatherND Identity Reshape
    Slice Split Squeeze Tile Transpose Unsqueeze""".split()  # noqa: SIM905
)
# These give strings that no list could hold.
_MAKERS = frozenset({"StringConcat", "StringNormalizer", "StringSplit", "Tokenizer"})
CLASSIFIERS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}
_TWO_WAY_LISTS = ("cats_strings", "classes_strings")
ENCODERS = frozenset({"CategoryMapper", "LabelEncoder"})


@dataclass
class Group:
    """Tensors of strings that flow into each other, and the nodes that give or read them."""

    values: list[ir.Value]
    nodes: list[ir.Node]


def string_groups(graph: ir.Graph) -> list[Group]:
    """Returns the groups in which indices can stand for the strings, each in the graph's order."""
    strings = _strings(graph)
    order = {value: place for place, value in enumerate(strings)}
    node_order = {node: place for place, node in enumerate(graph.all_nodes())}
    groups, seen = [], set[ir.Value]()
    for seed in strings:
        if seed in seen:
            continue
        values, nodes = _around(seed)
        seen |= values
        if values <= order.keys() and all(_is_understood(value, graph) for value in values):
            group = Group(
                sorted(values, key=order.__getitem__), sorted(nodes, key=node_order.__getitem__)
            )
            if not _compares_inputs(group):
                groups.append(group)
    return groups


def is_two_way(node: ir.Node) -> bool:
    """Whether it is an encoder whose direction follows from its operand's type."""
    has_one_list = node.op_type == "CategoryMapper" or "classes_strings" in node.attributes
    return node.domain == ML and has_one_list and _lists_strings(node, *_TWO_WAY_LISTS)


def _shared(node: ir.Node) -> list[ir.Value]:
    """The operands and results that must have the same names, if they are strings."""
    values: list[ir.Value | None] = []
    if node.domain != (ML if node.op_type == "ArrayFeatureExtractor" else ""):
        return []
    if node.op_type in _MOVERS or _casts_to_strings(node):
        values = [*node.inputs[:1], *node.outputs]
    elif node.op_type in ("Concat", "Where"):
        values = [*node.inputs[node.op_type == "Where" :], *node.outputs]
    elif node.op_type == "Equal":
        values = [*node.inputs]
    return list(filter(None, values))


def _casts_to_strings(node: ir.Node) -> bool:
    to = node.attributes.get("to")
    return node.op_type == "Cast" and to is not None and to.value == DataType.STRING


def _lists_strings(node: ir.Node, *names: str) -> bool:
    for attribute in filter(None, map(node.attributes.get, names)):
        if attribute.type in (ir.AttributeType.STRING, ir.AttributeType.STRINGS):
            if attribute.value or attribute.type == ir.AttributeType.STRING:
                return True
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == DataType.STRING:
            return True
    return False


def _gives_own_strings(node: ir.Node) -> bool:
    """Whether its first result has only strings that its attributes list."""
    if (node.domain, node.op_type) == ("", "Constant"):
        return _lists_strings(node, "value", "value_string", "value_strings")
    if node.domain == ML and node.op_type in CLASSIFIERS:
        return _lists_strings(node, "classlabels_strings")
    is_encoder = (node.domain, node.op_type) == (ML, "LabelEncoder")
    return is_encoder and _lists_strings(node, "values_strings", "values_tensor")


def _strings(graph: ir.Graph) -> dict[ir.Value, None]:
    """The tensors of strings. Most values have no type yet."""
    defined = [value for each in nested_graphs(graph) for value in defined_values(each)]
    found = dict.fromkeys(v for v in defined if v.producer() is None and _is_text(v))
    for node in graph.all_nodes():
        moves = node.op_type != "Equal" and any(value in found for value in _shared(node))
        decodes = is_two_way(node) and all(_is_number(x, found) for x in node.inputs)
        if moves or decodes or _casts_to_strings(node):
            found |= dict.fromkeys(node.outputs)
        elif _gives_own_strings(node) or node.op_type in _MAKERS:
            found |= dict.fromkeys(node.outputs[:1])
    return found


def _is_number(value: ir.Value | None, strings: dict[ir.Value, None]) -> bool:
    """The result of a subgraph or a function may be either, unless its type is declared."""
    node = value.producer() if value else None
    is_opaque = node is not None and (
        node.domain not in ("", ML) or node.op_type in ("If", "Loop", "Scan")
    )
    dtype = element_type(value)
    return value not in strings and dtype != DataType.STRING and bool(dtype or not is_opaque)


def _is_text(value: ir.Value) -> bool:
    tensor = value.const_value
    return (element_type(value) if tensor is None else tensor.dtype) == DataType.STRING


def _around(seed: ir.Value) -> tuple[set[ir.Value], set[ir.Node]]:
    values, nodes, pending = {seed}, set[ir.Node](), [seed]
    while pending:
        value = pending.pop()
        for node in _neighbours(value):
            nodes.add(node)
            if value in (shared := _shared(node)):
                pending += set(shared) - values
                values.update(shared)
    return values, nodes


def _neighbours(value: ir.Value) -> Iterator[ir.Node]:
    if (producer := value.producer()) is not None:
        yield producer
    yield from value.consumers()


def _is_understood(value: ir.Value, main: ir.Graph) -> bool:
    if value.graph is not main and (value.is_graph_input() or value.is_graph_output()):
        return False
    node = value.producer()
    if node and not (value in _shared(node) or _gives_own_strings(node) or is_two_way(node)):
        return False
    return all(_reads_names(reader, index) for reader, index in value.uses())


def _reads_names(node: ir.Node, index: int) -> bool:
    """Whether the node asks of this operand's strings only which are equal."""
    if node.domain == ML and node.op_type in (*ENCODERS, "OneHotEncoder"):
        return _lists_strings(
            node, "cats_strings", "classes_strings", "keys_strings", "keys_tensor"
        )
    is_measure = not node.domain and node.op_type in ("Shape", "Size")
    return is_measure or node.inputs[index] in _shared(node)


def _compares_inputs(group: Group) -> bool:
    """Two strings that are not among the names may have one index, and yet differ."""
    given = {value for value in group.values if value.is_graph_input()}
    for node in group.nodes:
        if node.op_type == "Equal" and given.issuperset(node.inputs):
            return True
        if not given.isdisjoint(_shared(node)) and node.op_type != "Equal":
            given.update(node.outputs)
    return False
