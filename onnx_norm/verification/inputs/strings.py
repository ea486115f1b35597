"""Strings that suit an input: for each of its columns, those that the model looks up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import Array, element_type
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.passes.repair.strings.lists import elements, listed

# An input's name, and a position on its last axis.
Column: TypeAlias = tuple[str, int]
_KEYS = ("cats_strings", "classes_strings", "keys_strings", "keys_tensor")
_UNLISTED = ("unlisted", "0", "1")


class Strings:
    def __init__(self, graph: ir.Graph) -> None:
        self._listed = defaultdict[Column, list[str]](list)
        # The columns in which an encoder takes any other string for an error.
        self._strict = set[Column]()
        self._sources = {
            value: [(str(value.name), index) for index in range(_width(value))]
            for value in graph.inputs
            if element_type(value) == ir.DataType.STRING
        }
        self._widths = {value.name: len(columns) for value, columns in self._sources.items()}
        for node in graph.all_nodes() if self._sources else ():
            self._follow(node)

    def draw(self, name: str, shape: Sequence[int], rng: np.random.Generator) -> Array:
        strings = np.empty(shape, object)
        columns = strings.reshape(-1, self._widths.get(name, 1))
        for index, column in enumerate(columns.T):
            others = () if (name, index) in self._strict else _UNLISTED
            choices = np.array([*self._listed[name, index], *others], object)
            column[:] = rng.choice(choices, len(column))
        return strings

    def _follow(self, node: ir.Node) -> None:
        columns = [each for x in filter(None, node.inputs) for each in self._sources.get(x, ())]
        if not columns:
            return
        stored = [tensor for x in filter(None, node.inputs) if (tensor := stored_tensor(x))]
        lists = filter(None, map(node.attributes.get, _KEYS))
        if keys := [key for attribute in lists for key in listed(attribute)]:
            if node.op_type == "OneHotEncoder" and not node.attributes.get_int("zeros", 1):
                self._strict.update(columns)
        elif node.op_type == "Equal":
            keys = [key for tensor in stored for key in elements(tensor)]
        else:
            if node.op_type in ("ArrayFeatureExtractor", "Gather") and stored:
                places = stored[0].numpy().ravel()
                columns = [
                    columns[place % len(columns)] for place in places if places.dtype.kind == "i"
                ]
            elif node.op_type != "Concat":
                columns = list(dict.fromkeys(columns))
            self._sources |= dict.fromkeys(node.outputs, columns)
        for column in columns:
            self._listed[column] += keys


def _width(value: ir.Value) -> int:
    """A vector is one column."""
    last = value.shape[-1] if value.shape is not None and len(value.shape) > 1 else None
    return last if isinstance(last, int) and last > 0 else 1
