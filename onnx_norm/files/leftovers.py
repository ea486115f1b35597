"""What editing graphs leaves behind: tensors stored twice, and unread ones with no data."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from onnx_norm.errors import InputError
from onnx_norm.files.protos import Parts
from onnx_norm.files.wire import Data, Shelf

_DESCRIPTION = frozenset({"data_type", "dims", "doc_string", "metadata_props", "name"})


def has_any(parts: Parts) -> bool:
    stored = ([name for name, _ in _stored(graph)] for graph in parts.graphs)
    return any(len(set(names)) < len(names) for names in stored) or bool(_hollow(parts))


def drop(parts: Parts, shelf: Shelf[Data]) -> Iterator[str]:
    """Edits the protobuf in place, and says what it has dropped."""
    if hollow := _hollow(parts):
        for graph, index in reversed(hollow):
            del graph.initializer[index]
        yield f"{len(hollow)} initializers had no data and no reader, and were dropped"
    yield from _drop_repeats(parts, shelf)


def _hollow(parts: Parts) -> list[tuple[onnx.GraphProto, int]]:
    """The places of the initializers that have no data, and that nothing names."""
    places = [
        (graph, index)
        for graph in parts.graphs
        for index, tensor in enumerate(graph.initializer)
        if not tensor.HasField("raw_data") and 0 not in tensor.dims
        if _DESCRIPTION.issuperset(field.name for field, _ in tensor.ListFields())
    ]
    named = set[str]()
    for graph in parts.graphs if places else ():
        named.update(name for node in graph.node for name in node.input)
        named.update(port.name for port in (*graph.input, *graph.output))
    return [(graph, i) for graph, i in places if graph.initializer[i].name not in named]


def _drop_repeats(parts: Parts, shelf: Shelf[Data]) -> Iterator[str]:
    """Keeps the first of each name, and says so. Tensors that differ have no one meaning."""
    for graph in parts.graphs:
        firsts, repeats, count = dict[str, onnx.TensorProto](), [], len(graph.initializer)
        for index, (name, tensor) in enumerate(_stored(graph)):
            if (first := firsts.setdefault(name, tensor)) is tensor:
                continue
            if _contents(first, shelf) != _contents(tensor, shelf):
                raise InputError(f"two initializers are named '{name}', and differ. Remove one.")
            repeats.append(index)
        constants = [index for index, node in enumerate(graph.node) if _is_constant(node)]
        for index in reversed(repeats):
            if index < count:
                del graph.initializer[index]
            else:
                del graph.node[constants[index - count]]
        if repeats:
            yield f"{len(repeats)} tensors were stored twice under one name, and are stored once"


def _stored(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """The initializers, and then the Constants' tensors."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    yield from ((node.output[0], node.attribute[0].t) for node in graph.node if _is_constant(node))


def _is_constant(node: onnx.NodeProto) -> bool:
    if node.op_type != "Constant" or node.domain or not (node.output and node.attribute):
        return False
    return bool(node.attribute[0].HasField("t"))


def _contents(tensor: onnx.TensorProto, shelf: Shelf[Data]) -> object:
    data: object
    if tensor.external_data or tensor.string_data:
        data = tensor.external_data[:], tensor.string_data[:]
    else:
        raw = tensor.raw_data or onnx.numpy_helper.to_array(tensor).tobytes()
        data = shelf.get(raw) or raw
    return tensor.data_type, tensor.dims[:], data
