"""Calling a model with strings, though it has indices in their place."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import Array
from onnx_norm.passes.repair.strings.lists import text
from onnx_norm.report import Vocabulary
from onnx_norm.types.domains import ML


class Translator:
    """For one call. Strings that are not listed count down from -1, as an output may repeat one."""

    def __init__(self, ports: Sequence[Vocabulary]) -> None:
        self._names = {port.name: port.names for port in ports if port.of == "elements"}
        self._unlisted: dict[str, int] = {}

    def has(self, name: str) -> bool:
        return name in self._names

    def indices(self, name: str, x: Array) -> Array:
        if name not in self._names:
            return x
        known = {string: index for index, string in enumerate(self._names[name])}
        strings, unlisted = [*map(text, x.ravel().tolist())], self._unlisted
        for string in strings:
            if string not in known:
                known[string] = unlisted.setdefault(string, -1 - len(unlisted))
        return np.array([known[string] for string in strings], np.int64).reshape(x.shape)

    def strings(self, name: str, y: Array) -> Array:
        known = dict(enumerate(self._names[name])) | {i: s for s, i in self._unlisted.items()}
        strings = [known.get(index, f"index {index}") for index in y.ravel().tolist()]
        return np.array(strings, object).reshape(y.shape)


def taking_strings(model: ir.Model, ports: Sequence[Vocabulary]) -> ir.Model:
    """In place: the inputs are strings again, and a LabelEncoder numbers each."""
    graph = model.graph
    inputs = {value.name: value for value in graph.inputs}
    for port in (each for each in ports if each.side == "input"):
        value = inputs[port.name]
        readers = value.uses()
        # A list may not be empty, and the extra key gives the default.
        keys = [*port.names, "".join(port.names) + "?"]
        lists = {"keys_strings": keys, "values_int64s": [*range(len(port.names)), -1]}
        encoder = ir.node("LabelEncoder", [value], lists, domain=ML)
        [indices] = encoder.outputs
        indices.name, indices.type, indices.shape = f"{port.name}/indices", value.type, value.shape
        value.type = ir.TensorType(ir.DataType.STRING)
        if value.const_value is not None:
            default = np.array([name.encode() for name in keys])[value.const_value.numpy()]
            value.const_value = ir.StringTensor(np.asarray(default), name=port.name)
        for node, index in readers:
            node.replace_input_with(index, indices)
        if len(graph):
            graph.insert_before(graph[0], encoder)
        model.opset_imports[ML] = 2
    return model
