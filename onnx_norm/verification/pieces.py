"""For a model too big to run: each changed node, cut out of both graphs, with small operands."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from lowering.common.dtypes import INT64, element_type
from lowering.common.graphs import label
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS, Facts
from onnx_norm.verification.locate import by_name, operands, shared_names, with_inferred_shapes

MAX_SMALL_SIZE = 8
# If small operands do not suit a node, as for a Reshape, it may have its true ones up to here.
MAX_TRUE_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Piece:
    """The nodes of each graph that lead from `inputs`, which both have, to `output`."""

    changed: tuple[ir.Node, ...]
    output: str
    dtype: ir.DataType
    inputs: dict[str, tuple[ir.DataType, list[int | None] | None]]
    sides: tuple[tuple[ir.Model, list[ir.Node]], ...]
    # The inputs that the whole graph computes from dimensions alone.
    sizes: frozenset[str]

    @property
    def kind(self) -> object:
        """Pieces of one kind differ only in their names."""
        return str([(*port, name in self.sizes) for name, port in self.inputs.items()]), tuple(
            (node.op_type, str([*node.attributes.values()]), *map(_contents, node.inputs))
            for _, nodes in self.sides
            for node in nodes
        )

    def models(self) -> Iterator[list[ir.Model]]:
        """The original's and the result's: first with small operands, then with the true ones."""
        shapes = {name: dims or [] for name, (_, dims) in self.inputs.items()}
        # Sizes that were equal stay so, and others stay apart.
        large = sorted({d for dims in shapes.values() for d in dims if d and d > MAX_SMALL_SIZE})
        small = {size: MAX_SMALL_SIZE + 1 + place for place, size in enumerate(large)}
        yield self._built({n: [small.get(d or 0, d) for d in dims] for n, dims in shapes.items()})
        largest = max((math.prod(d or 1 for d in dims) for dims in shapes.values()), default=0)
        if large and largest <= MAX_TRUE_ELEMENTS:
            yield self._built(shapes)

    def _built(self, shapes: dict[str, list[int | None]]) -> list[ir.Model]:
        return [self._model(*side, shapes) for side in self.sides]

    def _model(
        self, whole: ir.Model, nodes: list[ir.Node], shapes: dict[str, list[int | None]]
    ) -> ir.Model:
        values = by_name(whole)
        stored = {v: None for node in nodes for v in operands(node) if _is_small_constant(v)}
        inputs = [values[name] for name in self.inputs if name in values]
        view = ir.GraphView(inputs, [values[self.output]], nodes=nodes, initializers=[*stored])
        graph = view.clone()
        graph.name = "piece"
        graph.opset_imports.update(whole.opset_imports)
        graph.outputs[0].type = ir.TensorType(self.dtype)
        for value in graph.inputs:
            dims = [3 if dim is None else dim for dim in shapes[str(value.name)]]
            value.shape, value.const_value = ir.Shape(dims), None
            value.type = ir.TensorType(self.inputs[str(value.name)][0])
        functions = [function.clone() for function in whole.functions.values()]
        model = ir.Model(graph, ir_version=max(whole.ir_version, 4), functions=functions)
        return with_inferred_shapes(model)


def pieces(
    original: ir.Model, typed: ir.Model, result: ir.Model, changed: Collection[ir.Node]
) -> Iterator[Piece]:
    """`typed` is the original with its true types. `changed` are nodes of the original."""
    shared, described = shared_names(typed, result), by_name(typed)
    facts = Facts.of(typed)
    sizes = _sizes(typed.graph, facts)
    models = original, result
    values = [by_name(model) for model in models]
    places = {node: place for model in models for place, node in enumerate(model.graph)}
    for name, value in values[0].items():
        if name not in shared or not value.producer() or not (dtype := described[name].dtype):
            continue
        nodes, sources = _cut(value, shared)
        if not (own := tuple(node for node in nodes if node in changed)):
            continue
        others, more = _cut(values[1][name], shared)
        # The result may read a value that the original reads only through others, or that equals
        # one of its own. Drawn apart they would differ, so both sides go back to what they share.
        ends = shared
        while more - sources:
            apart = (values[0].get(each) for each in (sources ^ more) & ends)
            made = [(places[node], v.name) for v in apart if v and (node := v.producer())]
            if not made:
                break
            ends = ends - {max(made)[1]}
            (nodes, sources), (others, more) = (_cut(side[name], ends) for side in values)
        if not (sources | more) <= shared:
            continue
        inputs = {
            source: (kind, _dims(described[source], facts))
            for source in sorted(sources | more)
            if (kind := element_type(described[source]))
        }
        ordered = (sorted(each, key=places.__getitem__) for each in (nodes, others))
        sides = tuple(zip(models, ordered, strict=True))
        yield Piece(own, name, dtype, inputs, sides, frozenset(inputs.keys() & sizes))


def describe(nodes: Collection[ir.Node]) -> str:
    return ", ".join(sorted(map(label, nodes))[:3]) + ", ..." * (len(nodes) > 3)


def _dims(value: ir.Value, facts: Facts) -> list[int | None] | None:
    """The annotation fills in, since a made-up size could leave a Slice empty."""
    dims = facts.dims(value)
    if dims is None or value.shape is None or len(value.shape) != len(dims):
        return dims
    declared = [size if isinstance(size, int) and size > 0 else None for size in value.shape]
    return [other if size is None else size for size, other in zip(dims, declared, strict=True)]


def _sizes(graph: ir.Graph, facts: Facts) -> set[str]:
    found = set[str]()
    for node in graph:
        varying = [v.name for v in node.inputs if v and not facts.is_constant(v)]
        is_derived = varying and found.issuperset(varying) and node.op_type != "Range"
        if node.op_type in ("Shape", "Size") or is_derived:
            found.update(str(v.name) for v in node.outputs if element_type(v) == INT64)
    return found


def _cut(output: ir.Value, shared: Collection[str]) -> tuple[set[ir.Node], set[str]]:
    """The nodes back to shared values, and those values' names. Constants stay constants."""
    nodes, sources, pending = set[ir.Node](), set[str](), [output]
    while pending:
        value, node = pending[-1], pending.pop().producer()
        is_inside = value is output or value.name not in shared
        if node is not None and (is_inside or node.op_type == "Constant"):
            pending += () if node in nodes else operands(node)
            nodes.add(node)
        elif not _is_small_constant(value):
            sources.add(str(value.name))
    return nodes, sources


def _is_small_constant(value: ir.Value) -> bool:
    tensor = value.const_value if value.is_initializer() else None
    return tensor is not None and tensor.size <= MAX_SHAPE_ELEMENTS and not value.is_graph_input()


def _contents(value: ir.Value | None) -> object:
    is_stored = value is not None and _is_small_constant(value)
    return value.const_value.tobytes() if value and value.const_value and is_stored else None
