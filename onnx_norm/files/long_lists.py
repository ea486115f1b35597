"""Attributes with millions of numbers, as forests have. onnx_ir would convert each number."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from onnx_norm.types.domains import ML

MIN_LENGTH = 2**16


class LongList(ir.Attr):
    """Its value stays protobuf's list, which NumPy reads in one piece."""

    def __init__(self, proto: onnx.AttributeProto) -> None:
        kind = ir.AttributeType(proto.type)
        super().__init__(proto.name, kind, None, doc_string=proto.doc_string or None)
        self._proto = proto

    @property
    def value(self) -> Sequence[float]:
        numbers: Sequence[float] = self._proto.ints or self._proto.floats
        return numbers


def places(graph: onnx.GraphProto) -> list[tuple[int, int]]:
    """The node's index and the attribute's, of each."""
    return [
        (index, position)
        for index, node in enumerate(graph.node)
        if node.domain == ML
        for position, attribute in enumerate(node.attribute)
        if len(attribute.ints or attribute.floats) >= MIN_LENGTH
    ]


def take(graph: onnx.GraphProto, found: Sequence[tuple[int, int]]) -> list[tuple[int, LongList]]:
    """Leave an empty list in the place of each."""
    taken = []
    for index, position in found:
        attributes = graph.node[index].attribute
        long = attributes.pop(position)
        attributes.insert(position, onnx.AttributeProto(name=long.name, type=long.type))
        taken.append((index, LongList(long)))
    return taken
