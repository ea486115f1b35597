"""From a file's bytes to a ModelProto and back, with a word for what else it may be."""

from __future__ import annotations

import codecs
import functools
import io
import re
import stat
import warnings
from pathlib import Path
from typing import Any

import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from onnx_norm.errors import InputError, root_cause
from onnx_norm.files import container, wire
from onnx_norm.limits import MAX_GRAPH_DEPTH

BINARY, TEXT = "protobuf", "onnxtxt"
MAX_PROTOBUF_BYTES = 2**31 - 1
_EXPORT = "Export the model to ONNX first, with torch.onnx.export(..., dynamo=True)."
# What it is, its mark, and where in the file that stands.
_LOOKALIKES = (
    (
        "a stored model, which is compiled already. Run it with onnx_norm.backend.load, or give "
        "the ONNX model that it was made from.",
        container.MARK,
        0,
    ),
    ("a Git LFS pointer, not the model. Run 'git lfs pull'.", b"version https://git-lfs", 0),
    (f"a zip archive, such as a PyTorch checkpoint. {_EXPORT}", b"PK\x03\x04", 0),
    *(
        (f"a pickle, such as an old PyTorch checkpoint. {_EXPORT}", bytes([0x80, n]), 0)
        for n in range(2, 6)
    ),
    (f"a GGUF file. {_EXPORT}", b"GGUF", 0),
    ("in ONNX Runtime's .ort format. Give the .onnx file that it was made from.", b"ORTM", 4),
    ("a TensorFlow Lite model. Convert it to ONNX first.", b"TFL3", 4),
    (f"a safetensors file, which has weights but no graph. {_EXPORT}", b'\0\0\0\0{"', 4),
    ("compressed with gzip. Unpack it first.", b"\x1f\x8b", 0),
    ("a web page, probably from a failed download. Download the raw file.", b"<!DOCTYPE", 0),
    ("UTF-16 text. Save it as UTF-8.", codecs.BOM_UTF16_LE, 0),
    ("UTF-16 text. Save it as UTF-8.", codecs.BOM_UTF16_BE, 0),
)
_HEAD_BYTES, _QUOTED_CHARACTERS = 32, 140


def format_of(path: Path) -> str:
    """The name of the format that the extension implies, in any letter case."""
    return onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) or BINARY


def read_proto(
    path: Path, shelf: wire.Shelf[wire.Data] | None, *, mapped: bool = False
) -> onnx.ModelProto:
    """Reads a model. A binary file's weights go to the shelf, or are left out if there is none.

    An error's text follows the file's name.
    """
    data, kind = _contents(path, shelf, mapped), format_of(path)
    proto: onnx.ModelProto
    try:
        if kind == BINARY:
            _strict_model().FromString(data)
            proto = onnx.ModelProto.FromString(data)
        else:
            with warnings.catch_warnings(
                action="ignore"
            ):  # onnx calls its text format experimental.
                text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
                proto = onnx.serialization.registry.get(kind).deserialize_proto(
                    text, onnx.ModelProto()
                )
    except Exception as error:  # Each format's parser has errors of its own.
        raise InputError(_parse_failure(data, kind, error)) from error
    if not proto.HasField("graph"):
        raise InputError(
            "it holds no graph, so it is cut short or is not an ONNX model. Export it again."
        )
    return proto


def serialized(proto: onnx.ModelProto, kind: str) -> bytes:
    with warnings.catch_warnings(action="ignore"):
        return bytes(onnx.serialization.registry.get(kind).serialize_proto(proto))


@functools.cache
def _strict_model() -> Any:
    """ModelProto as proto3, whose parser checks that names are UTF-8. proto2's hands on bytes."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(
        onnx.ModelProto.DESCRIPTOR.file.serialized_pb
    )
    schema.syntax = "proto3"
    (pool := descriptor_pool.DescriptorPool()).Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def _contents(path: Path, shelf: wire.Shelf[wire.Data] | None, mapped: bool) -> bytes:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            inside = next((found.name for found in sorted(path.glob("*.onnx"))), None)
            hint = f", such as {inside}" if inside else ""
            raise InputError(f"it is a folder. Give the model file{hint}.")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            if not head:
                raise InputError("it is empty. Export or download it again.")
            for what, mark, at in _LOOKALIKES:
                if head[at : at + len(mark)].lower() == mark.lower():
                    raise InputError(f"it is {what}")
            if status.st_size > MAX_PROTOBUF_BYTES:
                raise InputError(
                    "it is over 2 GB, which no ONNX file can be. Export it with external data."
                )
            if not file.seekable():
                return head + file.read(MAX_PROTOBUF_BYTES)
            if stat.S_ISREG(status.st_mode) and format_of(path) == BINARY:
                return wire.without_weights(file, shelf, mapped=mapped)
            file.seek(0)
            return file.read(MAX_PROTOBUF_BYTES if stat.S_ISCHR(status.st_mode) else -1)
    except FileNotFoundError as error:
        raise InputError("there is no such file. Check the path.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{getattr(error, 'strerror', None) or error}.") from error


def _parse_failure(data: bytes, kind: str, error: Exception) -> str:
    if isinstance(error, RecursionError) or "depth" in str(error)[:200].lower():
        return f"its graphs are nested over {MAX_GRAPH_DEPTH} deep. Flatten them."
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8 text. Save it as that or, if it is binary, name it .onnx."
    if kind != BINARY:
        detail = error.args[0] if error.args else ""
        lines = detail.decode(errors="replace") if isinstance(detail, bytes) else str(error)
        # onnx quotes the whole line, however long, before it gives the cause.
        short = " ".join(line[:_QUOTED_CHARACTERS] for line in lines.splitlines())
        return f"it is not valid {kind}: {root_cause(ValueError(short))}"
    head = data[:_HEAD_BYTES].removeprefix(codecs.BOM_UTF8)
    if re.fullmatch(rb"\s*(<|{|ir_version)[\s -~]*", head):
        return "it looks like text. Name it .onnxtxt, .textproto or .json, as its format is."
    return "it is truncated or corrupt, or is not an ONNX model. Export or download it again."
