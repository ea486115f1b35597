"""From onnx_ir to protobuf, with a say over where each tensor's bytes go."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import onnx
import onnx_ir as ir

from onnx_norm.analysis.scopes import all_graphs

# Smaller tensors stay in the model file, where shape inference can read them.
MIN_WEIGHT_BYTES = 1024

Substitute: TypeAlias = Callable[[ir.TensorProtocol], ir.TensorProtocol]
_Slot: TypeAlias = tuple[ir.TensorProtocol, Callable[[ir.TensorProtocol], None]]


def tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """Every initializer and tensor attribute."""
    return (tensor for tensor, _ in _slots(model))


def to_proto(model: ir.Model, substitute: Substitute = lambda tensor: tensor) -> onnx.ModelProto:
    """Serialize the model as if each tensor were its substitute."""
    with contextlib.ExitStack() as undo:
        for tensor, store in list(_slots(model)):
            if (replacement := substitute(tensor)) is not tensor:
                store(replacement)
                undo.callback(store, tensor)
        return ir.serde.serialize_model(model)


def without_weights(model: ir.Model) -> onnx.ModelProto:
    """The model for the checker, which takes a location that starts with # on trust."""

    def substitute(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if is_weight(tensor):
            return external(tensor, "#weights", 0)
        return in_memory(tensor) if isinstance(tensor, ir.ExternalTensor) else tensor

    return to_proto(model, substitute)


def is_weight(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes >= MIN_WEIGHT_BYTES


def external(tensor: ir.TensorProtocol, location: str, offset: int) -> ir.ExternalTensor:
    """A reference to this tensor's bytes at another place."""
    return ir.ExternalTensor(
        location,
        offset,
        tensor.nbytes,
        tensor.dtype,
        shape=ir.Shape(tensor.shape.numpy()),
        name=tensor.name or "",
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
    )


def in_memory(tensor: ir.ExternalTensor) -> ir.TensorProtocol:
    """A copy that keeps no file open."""
    copy = ir.Tensor(
        tensor.numpy().copy(),
        tensor.dtype,
        name=tensor.name,
        doc_string=tensor.doc_string,
        metadata_props=tensor.metadata_props,
    )
    tensor.release()
    return copy


def _slots(model: ir.Model) -> Iterator[_Slot]:
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value.const_value, functools.partial(setattr, value, "const_value")
        for node in graph:
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.TENSOR and attribute.value is not None:
                    yield attribute.value, functools.partial(_store_attribute, node, attribute)


def _store_attribute(node: ir.Node, attribute: ir.Attr, tensor: ir.TensorProtocol) -> None:
    node.attributes[attribute.name] = ir.AttrTensor(attribute.name, tensor, attribute.doc_string)
