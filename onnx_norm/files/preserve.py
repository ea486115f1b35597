"""What onnx_ir cannot load, or silently drops: map types, sparse tensors and `training_info`.

Each goes in under a disguise that onnx_ir can carry, and `serialize` takes that off again.
"""

from __future__ import annotations

import base64
import copy
import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import AttributeProto

from lowering.common.dtypes import Array
from onnx_norm.analysis.facts import TRAINED
from onnx_norm.errors import InputError
from onnx_norm.files.protos import Parts, training_weight_files
from onnx_norm.limits import MAX_MADE_BYTES
from onnx_norm.types.elements import has_map

_KEY = "onnx_norm.preserved"
_MAP_DOMAIN = "onnx_norm.map"
SPARSE_MARK = "#sparse"


class SparseTensor(ir.LazyTensor):
    """Dense to whoever reads it, and sparse again when written."""

    def __init__(self, proto: onnx.SparseTensorProto) -> None:
        dtype, shape = ir.DataType(proto.values.data_type), ir.Shape(proto.dims)
        super().__init__(lambda: ir.tensor(self._dense()), dtype, shape, name=proto.values.name)
        self.proto = proto

    def _dense(self) -> Array:
        if self.nbytes > MAX_MADE_BYTES:
            raise InputError(f"sparse tensor '{self.name}' would take {self.nbytes:,} bytes")
        values, places = map(onnx.numpy_helper.to_array, (self.proto.values, self.proto.indices))
        dense = np.zeros(self.proto.dims, values.dtype)
        if places.ndim == 1:
            dense.reshape(math.prod(self.proto.dims))[places] = values
        else:
            dense[tuple(places.T)] = values
        return dense


@dataclass
class Preserved:
    """Rides along in the main graph's `meta`."""

    training_info: list[onnx.TrainingInfoProto] = field(default_factory=list)
    has_maps: bool = False
    # The names that something outside the graph refers to.
    pinned: frozenset[str] = frozenset()
    # Every weight file of the input, whether or not the result still uses it.
    weight_files: frozenset[Path] = frozenset()
    # The input's folder, if `training_info` has weights in files there.
    training_folder: Path | None = None
    # The file that the model was read from.
    source: Path | None = None


def preserved(model: ir.Model) -> Preserved:
    found: Preserved = model.graph.meta.get(_KEY) or Preserved()
    return found


def note_weight_files(model: ir.Model, files: Iterable[Path]) -> None:
    kept = preserved(model)
    model.graph.meta[_KEY] = dataclasses.replace(kept, weight_files=kept.weight_files.union(files))


def note_source(model: ir.Model, path: Path) -> None:
    model.graph.meta[_KEY] = dataclasses.replace(preserved(model), source=path)


def needs_disguise(parts: Parts) -> bool:
    has_sparse = any(graph.sparse_initializer for graph in parts.graphs)
    has_sparse |= any(a.type == AttributeProto.SPARSE_TENSOR for a in parts.attributes)
    return has_sparse or any(map(has_map, parts.types()))


def disguise(parts: Parts) -> list[SparseTensor]:
    """Edit the protobuf in place. A sparse tensor's stand-in has its index as offset."""
    found: list[SparseTensor] = []

    def stand_in(sparse: onnx.SparseTensorProto, tensor: onnx.TensorProto) -> None:
        for stored in (sparse.values, sparse.indices):
            if stored.data_location == stored.EXTERNAL:
                raise InputError(
                    f"sparse tensor '{sparse.values.name}' is external. Store it in the model."
                )
        tensor.name, tensor.data_type = sparse.values.name, sparse.values.data_type
        tensor.dims.extend(sparse.dims)
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value=SPARSE_MARK)
        tensor.external_data.add(key="offset", value=str(len(found)))
        found.append(SparseTensor(copy.deepcopy(sparse)))

    for graph in parts.graphs:
        for sparse in graph.sparse_initializer:
            stand_in(sparse, graph.initializer.add())
    for attribute in parts.attributes:
        if attribute.HasField("sparse_tensor"):
            stand_in(attribute.sparse_tensor, attribute.t)
            attribute.type = AttributeProto.TENSOR
            attribute.name = "value" if attribute.name == "sparse_value" else attribute.name
    for kind in filter(has_map, parts.types()):
        hidden = base64.b64encode(kind.SerializeToString()).decode()
        kind.opaque_type.domain, kind.opaque_type.name = _MAP_DOMAIN, hidden
    return found


def remember(
    model: ir.Model, proto: onnx.ModelProto, parts: Parts, folder: Path, *, is_disguised: bool
) -> None:
    """Keep with `model` what its protobuf had and it has not."""
    trained = {
        binding.key
        for info in proto.training_info
        for binding in (*info.initialization_binding, *info.update_binding)
    }
    pinned = set(trained)
    for info in proto.training_info:
        for graph in Parts.of(onnx.ModelProto(graph=info.algorithm)).graphs:
            pinned.update(name for node in graph.node for name in (*node.input, *node.output))
            pinned.update(v.name for v in (*graph.input, *graph.output, *graph.initializer))
    for annotation in (a for graph in parts.graphs for a in graph.quantization_annotation):
        pinned.add(annotation.tensor_name)
        pinned.update(entry.value for entry in annotation.quant_parameter_tensor_names)
    files = {folder / name for name in training_weight_files(proto)}
    model.graph.meta[_KEY] = Preserved(
        list(proto.training_info),
        is_disguised,
        frozenset(pinned),
        frozenset(files),
        folder if files else None,
    )
    for name in trained & model.graph.initializers.keys():
        model.graph.initializers[name].meta[TRAINED] = True
    for value, info in zip(model.graph.inputs, proto.graph.input, strict=True):
        if value.is_graph_output():  # onnx_ir takes the output's shape, which may be false.
            value.shape = ir.serde.deserialize_type_proto_for_shape(info.type)
    for function, function_proto in zip(model.functions.values(), proto.functions, strict=False):
        described = {info.name: info for info in function_proto.value_info}
        for value in function.inputs:
            if value.name in described:
                ir.serde.deserialize_value_info_proto(described[value.name], value)


def restore_maps(parts: Parts) -> None:
    for kind in parts.types():
        if kind.opaque_type.domain == _MAP_DOMAIN:
            kind.ParseFromString(base64.b64decode(kind.opaque_type.name))


def restore_sparse(parts: Parts, originals: list[tuple[onnx.TensorProto, SparseTensor]]) -> None:
    """Replace these dense stand-ins."""
    by_place = {_place(stand_in): tensor.proto for stand_in, tensor in originals}
    for graph in parts.graphs:
        for index in reversed(range(len(graph.initializer))):
            if (sparse := by_place.get(_place(graph.initializer[index]))) is not None:
                graph.sparse_initializer.insert(0, sparse)
                graph.sparse_initializer[0].values.name = name = graph.initializer[index].name
                del graph.initializer[index]
                # The checker would find a dense annotation at odds with the sparse tensor.
                for place in [i for i, info in enumerate(graph.value_info) if info.name == name]:
                    del graph.value_info[place]
    for attribute in parts.attributes:
        if (sparse := by_place.get(_place(attribute.t))) is not None:
            attribute.ClearField("t")
            attribute.sparse_tensor.CopyFrom(sparse)
            attribute.type = AttributeProto.SPARSE_TENSOR
            attribute.name = "sparse_value" if attribute.name == "value" else attribute.name


def _place(tensor: onnx.TensorProto) -> tuple[str, ...]:
    return tuple(entry.value for entry in tensor.external_data)
