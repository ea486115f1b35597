"""Reading a model, from a file or from memory, into a copy that is ours to edit."""

from __future__ import annotations

import copy
import math
import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from lowering.common.maps import map_of
from onnx_norm.errors import InputError, root_cause
from onnx_norm.files import leftovers, long_lists, preserve
from onnx_norm.files.exporter import ExportedProgram, is_program, state_true_types
from onnx_norm.files.formats import read_proto
from onnx_norm.files.optimized import as_meant
from onnx_norm.files.protos import Parts
from onnx_norm.files.serialize import description, quiet_onnx_ir, slots, tensors
from onnx_norm.files.structure import check_structure, note_mended
from onnx_norm.files.weights import FileTensor, check_files
from onnx_norm.files.wire import Data, Shelf
from onnx_norm.limits import MAX_DECLARED_ELEMENTS

ModelSource: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | ir.Model | ExportedProgram


def working_copy(
    source: ModelSource, folder: Path | None = None, *, mapped: bool = False
) -> ir.Model:
    """A well-formed model whose graphs can be edited. Its tensors are shared, and never edited.

    A ModelProto's weight files are taken to be in `folder`, or else in the current one. With
    `mapped`, the weights inside a model's file stay there, so it must not change meanwhile.
    """
    if is_program(source):
        source = as_meant(source)
    if not isinstance(source, str | os.PathLike | onnx.ModelProto | ir.Model):
        kind = type(source).__name__
        raise InputError(
            f"expected a path, an onnx.ModelProto, an onnx_ir.Model or an ONNXProgram; got {kind}"
        )
    is_file = isinstance(source, str | os.PathLike)
    try:
        model = _load(source, folder or Path.cwd(), mapped)
        for imports in (model.opset_imports, *(f.opset_imports for f in model.functions.values())):
            if "ai.onnx" in imports:  # The default domain's other name. The later import counts.
                imports[""] = [imports[name] for name in imports if name in ("", "ai.onnx")][-1]
                del imports["ai.onnx"]
        check_structure(model)
        outside = (t for t in tensors(model) if isinstance(t, ir.ExternalTensor))
        preserve.note_weight_files(model, map(Path, {tensor.path for tensor in outside}))
    except InputError as error:
        raise InputError(f"cannot read {source if is_file else 'the model'}: {error}") from error
    return model


def unmapped(model: ir.Model) -> ir.Model:
    """Returns the model, with the weights that were left in its file read into memory."""
    for tensor, store in slots(model):
        if isinstance(tensor, ir.Tensor) and map_of(tensor.raw) is not None:
            store(ir.Tensor(np.array(tensor.raw), tensor.dtype, **description(tensor)))
    return model


def _load(
    source: str | os.PathLike[str] | onnx.ModelProto | ir.Model, folder: Path, mapped: bool
) -> ir.Model:
    if isinstance(source, onnx.ModelProto):
        # Its weight files may be anywhere, and are looked for only if they are needed.
        return _deserialize(source, folder, Shelf(), is_ours=False)
    if not isinstance(source, ir.Model):
        path, shelf = Path(source).absolute(), Shelf[Data]()
        model = _deserialize(read_proto(path, shelf, mapped=mapped), path.parent, shelf)
        real_model = path.resolve()
        preserve.note_source(model, path)
        for tensor in tensors(model):
            if isinstance(tensor, FileTensor):
                tensor.real_model = real_model
        check_files(tensors(model))
        return model
    # onnx_ir.load tells only some tensors where they are: not those in functions.
    folders = (
        t.base_dir for t in tensors(source) if isinstance(t, ir.ExternalTensor) and t.base_dir
    )
    folder = Path(next(folders, folder)).absolute()
    try:
        model = source.clone()
    except RuntimeError:  # Cloning needs sorted nodes, and inputs that are defined.
        return _deserialize(ir.serde.serialize_model(source), folder, Shelf())
    state_true_types(source, model)
    for tensor, store in slots(model):
        if type(tensor) is ir.ExternalTensor:
            store(FileTensor.like(tensor, Path(tensor.base_dir or folder).absolute()))
    return model


def _deserialize(
    proto: onnx.ModelProto, folder: Path, shelf: Shelf[Data], *, is_ours: bool = True
) -> ir.Model:
    if not proto.HasField("graph"):
        raise InputError("it holds no graph. Export it again.")
    parts, sparse = Parts.of(proto), []
    try:
        is_disguised, lists = preserve.needs_disguise(parts), long_lists.places(proto.graph)
        has_leftovers = leftovers.has_any(parts)
        if (is_disguised or lists or has_leftovers) and not is_ours:
            parts = Parts.of(proto := copy.deepcopy(proto))
        if mended := [*leftovers.drop(parts, shelf)] if has_leftovers else []:
            parts, lists = Parts.of(proto), long_lists.places(proto.graph)
        if is_disguised:
            sparse = preserve.disguise(parts)
        taken = long_lists.take(proto.graph, lists)
        checksums = _check_tensors(parts, shelf)
        with quiet_onnx_ir():  # What it logs, we check and say in our own words.
            model = ir.serde.deserialize_model(proto)
        for index, attribute in taken:
            model.graph[index].attributes[attribute.name] = attribute
        _redeem_weights(model, shelf)
        note_mended(model, *mended)
        preserve.remember(model, proto, parts, folder, is_disguised=is_disguised)
    except (ir.serde.SerdeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"it is malformed ({root_cause(error)}). Export it again.") from error
    for tensor, store in slots(model) if checksums else ():
        if (
            isinstance(tensor, ir.ExternalTensor)
            and sparse
            and tensor.location == preserve.SPARSE_MARK
        ):
            store(sparse[tensor.offset or 0])
        elif isinstance(tensor, ir.ExternalTensor):
            store(own := FileTensor.like(tensor, folder))
            own.checksum = checksums[os.fspath(tensor.location)]
    return model


def _redeem_weights(model: ir.Model, shelf: Shelf[Data]) -> None:
    """Gives each tensor that has a ticket its data."""
    for tensor, store in slots(model) if shelf else ():
        if isinstance(tensor, ir.TensorProtoTensor) and (data := shelf.take(tensor.raw.raw_data)):
            if tensor.dtype.bitwidth % 8:  # NumPy has no view of packed elements.
                tensor.raw.raw_data = bytes(data)
                continue
            array = np.frombuffer(data, tensor.dtype.numpy()).reshape(tensor.shape.numpy())
            store(ir.Tensor(array, tensor.dtype, **description(tensor)))


def _check_tensors(parts: Parts, shelf: Shelf[Data]) -> dict[str, str | None]:
    """Each has the elements that it declares. Returns each weight file's checksum, if any."""
    checksums: dict[str, str | None] = {}
    if any(a.type == a.SPARSE_TENSORS for a in parts.attributes):
        raise InputError("an attribute is a list of sparse tensors, which onnx_ir cannot load.")
    for tensor in parts.tensors():
        dims, dtype = tensor.dims[:], ir.DataType(tensor.data_type)
        if min(dims, default=0) < 0 or math.prod(d or 1 for d in dims) > MAX_DECLARED_ELEMENTS:
            problem = f"tensor '{tensor.name}' declares the shape {dims[:8]}"
            raise InputError(f"{problem}; the limit is {MAX_DECLARED_ELEMENTS:,} elements.")
        if tensor.data_location == tensor.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location = entries.get("location", "")
            checksums[location] = checksums.get(location) or entries.get("checksum")
        elif not _is_complete(tensor, dtype, math.prod(dims), shelf):
            problem = f"tensor '{tensor.name}' does not have the data for its shape {dims}"
            raise InputError(f"{problem}. Export the model again.")
    return checksums


def _is_complete(
    tensor: onnx.TensorProto, dtype: ir.DataType, size: int, shelf: Shelf[Data]
) -> bool:
    if dtype == ir.DataType.STRING:
        return len(tensor.string_data) == size
    packed = -(-size * dtype.bitwidth // 8)
    if tensor.HasField("raw_data"):
        data = tensor.raw_data
        return len(shelf.get(data) or data) == packed
    count = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(dtype)))
    return count == (
        packed if dtype.bitwidth in (2, 4) else size * (2 if "COMPLEX" in dtype.name else 1)
    )
