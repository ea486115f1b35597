"""Walking a model while it is protobuf."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import onnx
from onnx import AttributeProto

from onnx_norm.errors import InputError
from onnx_norm.limits import MAX_GRAPH_DEPTH

_PLAIN = frozenset(
    {
        AttributeProto.INT,
        AttributeProto.INTS,
        AttributeProto.FLOAT,
        AttributeProto.FLOATS,
        AttributeProto.STRING,
    }
)


@dataclass
class Parts:
    """A model's graphs, and those of its attributes that can hold tensors or types."""

    graphs: list[onnx.GraphProto] = field(default_factory=list)
    functions: list[onnx.FunctionProto] = field(default_factory=list)
    attributes: list[AttributeProto] = field(default_factory=list)

    @classmethod
    def of(cls, model: onnx.ModelProto) -> Parts:
        parts = cls(functions=list(model.functions))
        parts._add(model.graph, 0)
        for function in model.functions:
            parts._add_attributes(function.attribute_proto, 0)
            parts._add(function, 0)
        return parts

    def _add(self, body: onnx.GraphProto | onnx.FunctionProto, depth: int) -> None:
        if depth > MAX_GRAPH_DEPTH:
            raise InputError(f"its graphs are nested over {MAX_GRAPH_DEPTH} deep. Flatten them.")
        if isinstance(body, onnx.GraphProto):
            self.graphs.append(body)
        self._add_attributes((a for node in body.node for a in node.attribute), depth)

    def _add_attributes(self, attributes: Iterable[AttributeProto], depth: int) -> None:
        for attribute in [a for a in attributes if a.type not in _PLAIN]:
            self.attributes.append(attribute)
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                self._add(graph, depth + 1)

    def tensors(self) -> Iterator[onnx.TensorProto]:
        for graph in self.graphs:
            yield from graph.initializer
        for attribute in (a for a in self.attributes if not a.ref_attr_name):
            yield from [attribute.t] if attribute.type == attribute.TENSOR else attribute.tensors

    def weight_files(self) -> set[str]:
        """The locations that external tensors name."""
        entries = (entry for tensor in self.tensors() for entry in tensor.external_data)
        return {entry.value for entry in entries if entry.key == "location"}

    def types(self) -> Iterator[onnx.TypeProto]:
        for graph in self.graphs:
            yield from (v.type for v in (*graph.input, *graph.output, *graph.value_info))
        for function in self.functions:
            yield from (value.type for value in function.value_info)
        for attribute in self.attributes:
            yield from [attribute.tp] if attribute.HasField("tp") else attribute.type_protos


def training_weight_files(model: onnx.ModelProto) -> set[str]:
    """The locations that the tensors in `training_info` name."""
    graphs = (g for info in model.training_info for g in (info.initialization, info.algorithm))
    return {name for g in graphs for name in Parts.of(onnx.ModelProto(graph=g)).weight_files()}
