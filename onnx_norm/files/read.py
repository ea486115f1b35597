"""Reading a model, from a file or from memory, into a copy that is ours to edit."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx_ir as ir

from onnx_norm.errors import InputError, root_cause
from onnx_norm.files.serialize import tensors

ModelSource: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | ir.Model


def working_copy(source: ModelSource) -> ir.Model:
    """A model whose graphs can be edited freely. Its tensors are shared, and never edited."""
    model = _load(source)
    for imports in (model.opset_imports, *(f.opset_imports for f in model.functions.values())):
        if "ai.onnx" in imports:  # The default domain's other name.
            imports.setdefault("", imports.pop("ai.onnx"))
    return model


def _load(source: ModelSource) -> ir.Model:
    if isinstance(source, ir.Model):
        return source.clone()
    if isinstance(source, onnx.ModelProto):
        return _deserialize(source, Path.cwd(), "the model")
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise InputError(f"expected a path, an onnx.ModelProto or an onnx_ir.Model; got {kind}")
    path = Path(source)
    try:
        with warnings.catch_warnings(action="ignore"):  # onnx calls its text format experimental.
            proto = onnx.load(path, load_external_data=False)
    except Exception as error:  # Each format's parser has errors of its own.
        raise InputError(f"cannot read {path}: {root_cause(error)}") from error
    return _deserialize(proto, path.absolute().parent, str(path))


def _deserialize(proto: onnx.ModelProto, folder: Path, name: str) -> ir.Model:
    if not proto.HasField("graph"):
        raise InputError(f"{name} holds no ONNX graph")
    try:
        model = ir.serde.deserialize_model(proto)
    except ir.serde.SerdeError as error:
        raise InputError(f"cannot read {name}: {root_cause(error)}") from error
    for tensor in tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            tensor.base_dir = folder
    return model
