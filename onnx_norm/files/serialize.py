"""From onnx_ir to protobuf. The graph goes first, as a skeleton, and its tensors after."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias

import onnx
import onnx_ir as ir

from lowering.common.graphs import all_graphs, nested_graphs, subgraphs
from onnx_norm.analysis.facts import MAX_SCALES
from onnx_norm.files import preserve
from onnx_norm.files.protos import Parts
from onnx_norm.files.weights import FileTensor
from onnx_norm.files.wire import MIN_WEIGHT_BYTES, Shelf

# The checker takes a location that starts with # on trust.
_PENDING = "#pending"

# A weight file's name, and an offset in it.
FileOffset: TypeAlias = tuple[str, int]
_Slot: TypeAlias = tuple[ir.TensorProtocol, Callable[[ir.TensorProtocol], None]]


class Skeleton:
    """A model as protobuf, whose weights are not there yet. It is fit for ONNX's checker."""

    def __init__(self, model: ir.Model) -> None:
        self.weights: list[ir.TensorProtocol] = []
        with contextlib.ExitStack() as undo, quiet_onnx_ir():
            for tensor, store in list(slots(model)):
                if (stand_in := self._stand_in(tensor)) is not tensor:
                    store(stand_in)
                    undo.callback(store, tensor)
            self.proto = ir.serde.serialize_model(model)
        self.preserved = preserve.preserved(model)
        if self.preserved.has_maps:
            preserve.restore_maps(Parts.of(self.proto))

    def filled(
        self,
        moved: Mapping[int, FileOffset] | None = None,
        shelf: Shelf[ir.TensorProtocol] | None = None,
    ) -> onnx.ModelProto:
        """The whole model. `moved` has the new places of some weights, by their index.

        With a shelf, the weights that belong in the model go there, and it has their tickets.
        """
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        proto.training_info.extend(self.preserved.training_info)
        parts, sparse = Parts.of(proto), []
        for stored in parts.tensors():
            entries = stored.external_data
            if not entries or entries[0].value != _PENDING:
                continue
            tensor = self.weights[index := int(entries[1].value)]
            if isinstance(tensor, preserve.SparseTensor):
                sparse.append((stored, tensor))
            else:
                _fill(stored, tensor, (moved or {}).get(index), shelf)
        if sparse:
            preserve.restore_sparse(parts, sparse)
        return proto

    def _stand_in(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if isinstance(tensor, ir.ExternalTensor) and _may_decide_a_shape(tensor):
            # Neither the checker nor ONNX Runtime can infer a shape from an external tensor.
            return ir.Tensor(tensor.numpy(), tensor.dtype, **description(tensor))
        if isinstance(tensor, ir.ExternalTensor | preserve.SparseTensor) or is_weight(tensor):
            self.weights.append(tensor)
            shape, index = ir.Shape(tensor.shape.numpy()), len(self.weights) - 1
            return ir.ExternalTensor(
                _PENDING, index, None, tensor.dtype, shape=shape, **description(tensor)
            )
        if isinstance(tensor, ir.serde.TensorProtoTensor) and tensor.metadata_props:
            # onnx_ir would write its metadata twice.
            bare = onnx.TensorProto()
            bare.CopyFrom(tensor.raw)
            bare.ClearField("metadata_props")
            single = ir.serde.TensorProtoTensor(bare)
            single.metadata_props.update(tensor.metadata_props)
            return single
        return tensor


def _fill(
    stored: onnx.TensorProto,
    tensor: ir.TensorProtocol,
    place: FileOffset | None,
    shelf: Shelf[ir.TensorProtocol] | None,
) -> None:
    stored.ClearField("external_data")
    entries: dict[str, object]
    if place is not None:
        entries = {"location": place[0], "offset": place[1], "length": tensor.nbytes}
    elif isinstance(tensor, ir.ExternalTensor):
        entries = {"location": tensor.location, "offset": tensor.offset, "length": tensor.length}
        entries["checksum"] = tensor.checksum if isinstance(tensor, FileTensor) else None
    else:
        stored.ClearField("data_location")
        stored.raw_data, entries = tensor.tobytes() if shelf is None else shelf.put(tensor), {}
    for key, value in entries.items():
        if value is not None:
            stored.external_data.add(key=key, value=str(value))


def description(tensor: ir.TensorProtocol) -> dict[str, Any]:
    """Returns the keywords that give a new tensor the name and the notes of this one."""
    metadata = dict(tensor.metadata_props)
    return {"name": tensor.name or "", "doc_string": tensor.doc_string, "metadata_props": metadata}


def _may_decide_a_shape(tensor: ir.TensorProtocol) -> bool:
    if len(tensor.shape) > 1:
        return False
    is_index = tensor.dtype in (ir.DataType.INT32, ir.DataType.INT64)
    return tensor.nbytes < MIN_WEIGHT_BYTES if is_index else tensor.size <= MAX_SCALES


def is_weight(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes >= MIN_WEIGHT_BYTES


def tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """Every initializer and tensor attribute."""
    return (tensor for tensor, _ in slots(model))


def slots(model: ir.Model) -> Iterator[_Slot]:
    """Every stored tensor, with a function that puts another in its place."""
    defaults = (graph for function in model.functions.values() for _, graph in subgraphs(function))
    for graph in itertools.chain(all_graphs(model), *map(nested_graphs, defaults)):
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value.const_value, functools.partial(setattr, value, "const_value")
        for node in graph:
            if node.attributes:
                yield from _attribute_slots(node.attributes)
    for function in model.functions.values():
        yield from _attribute_slots(function.attributes)


def _attribute_slots(attributes: MutableMapping[str, ir.Attr]) -> Iterator[_Slot]:
    def store(name: str, index: int | None, tensor: ir.TensorProtocol) -> None:
        old = attributes[name]  # Replaced, not edited: the caller's model has it too.
        value = tensor if index is None else [*old.value[:index], tensor, *old.value[index + 1 :]]
        attributes[name] = ir.Attr(name, old.type, value, doc_string=old.doc_string)

    for name, attribute in list(attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.value is not None:
            yield attribute.value, functools.partial(store, name, None)
        elif attribute.type == ir.AttributeType.TENSORS:
            for index, tensor in enumerate(attribute.value or ()):
                yield tensor, functools.partial(store, name, index)


@contextlib.contextmanager
def quiet_onnx_ir() -> Iterator[None]:
    logger = logging.getLogger("onnx_ir.serde")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
