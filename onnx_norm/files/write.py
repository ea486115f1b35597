"""Writing a model and its weights."""

from __future__ import annotations

from pathlib import Path

import onnx
import onnx_ir as ir

from onnx_norm.files.atomic import replacing
from onnx_norm.files.serialize import external, tensors, to_proto


def as_text(model: ir.Model) -> str:
    """The model in ONNX's text format."""
    return str(onnx.printer.to_text(to_proto(model))) + "\n"


def write(model: ir.Model, path: Path) -> None:
    """Write in the format that the name implies. Weights that were external stay so."""
    outside = [tensor for tensor in tensors(model) if isinstance(tensor, ir.ExternalTensor)]
    folder = path.absolute().parent
    moved: dict[int, ir.TensorProtocol] = {}
    if any(Path(tensor.base_dir) != folder for tensor in outside):
        weights = path.with_name(f"{path.name}.data")
        with replacing(weights) as file:
            for tensor in outside:
                moved[id(tensor)] = external(tensor, weights.name, file.tell())
                tensor.tofile(file)
    proto = to_proto(model, lambda tensor: moved.get(id(tensor), tensor))
    registry = onnx.serialization.registry
    serializer = registry.get(registry.get_format_from_file_extension(path.suffix) or "protobuf")
    with replacing(path) as file:
        file.write(serializer.serialize_proto(proto))
