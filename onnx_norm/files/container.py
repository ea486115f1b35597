"""The file of a stored model: a description, and arrays of bytes that are used where they lie.

    the mark, the format's version, the description's length, and the file's length
    the description, as JSON, which gives the length of each array
    each array, from a multiple of 64 on
    the XXH3-128 of all that

Numbers are little-endian. Only the mark and the version are sure to stay in later versions.
A zip or safetensors file would not do: neither's writer aligns, and no checksum covers all of one.
"""

from __future__ import annotations

import json
import mmap
import stat
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from onnx_norm.errors import InputError
from onnx_norm.files import atomic

if TYPE_CHECKING:
    from lowering.common.dtypes import Array

MARK = b"\x89onnx_norm\r\n"
# It covers what `stored.py` describes, and the interface in lowering/codegen/runtime.py too.
VERSION = 1
_HEAD = struct.Struct(f"<{len(MARK)}sIQQ")
_ALIGNMENT, _CHECKSUM_BYTES = 64, 16
_AGAIN = "Copy or store it again."


def write(path: Path, description: Any, arrays: Sequence[Array]) -> None:
    checksum = xxhash.xxh3_128()
    with atomic.replacing(path) as file:
        for piece in _pieces(description, arrays):
            checksum.update(piece)
            file.write(piece)
        file.write(checksum.digest())


def _pieces(description: Any, arrays: Sequence[Array]) -> Iterator[bytes | memoryview]:
    lengths = [array.size for array in arrays]
    text = json.dumps({"arrays": lengths, "model": description}, separators=(",", ":")).encode()
    length = sum(map(_padded, [_HEAD.size + len(text), *lengths])) + _CHECKSUM_BYTES
    head = _HEAD.pack(MARK, VERSION, len(text), length) + text
    for piece in (memoryview(head), *(array.data for array in arrays)):
        yield piece
        yield bytes(_padded(len(piece)) - len(piece))


def _padded(length: int) -> int:
    return length + -length % _ALIGNMENT


def read(path: Path) -> tuple[Any, list[Array]]:
    """Checks every byte. An error's text follows the file's name."""
    data = _mapped(path)
    if xxhash.xxh3_128_digest(data[:-_CHECKSUM_BYTES].data) != data[-_CHECKSUM_BYTES:].tobytes():
        raise InputError(f"it is damaged: its checksum is wrong. {_AGAIN}")
    end = _HEAD.size + _HEAD.unpack_from(data.data)[2]
    contents, arrays = json.loads(data[_HEAD.size : end].tobytes()), []
    for length in contents["arrays"]:
        end = _padded(end) + length
        arrays.append(data[end - length : end])
    return contents["model"], arrays


def _mapped(path: Path) -> Array:
    try:
        if not stat.S_ISREG(mode := path.stat().st_mode):  # To open a pipe could wait for ever.
            kind = "a folder" if stat.S_ISDIR(mode) else "a pipe or a device"
            raise InputError(f"it is {kind}. Give the file that `save` or --emit native wrote.")
        with path.open("rb") as file:
            length = _stated_length(file.read(_HEAD.size))
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except FileNotFoundError as error:
        raise InputError("there is no such file. Check the path.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{getattr(error, 'strerror', None) or error}.") from error
    if len(mapped) != length:
        problem = "cut short or damaged" if len(mapped) < length else "damaged"
        raise InputError(f"it is {problem}: it has {len(mapped):,} bytes, not {length:,}. {_AGAIN}")
    return np.frombuffer(mapped, np.uint8)


def _stated_length(head: bytes) -> int:
    if not MARK.startswith(head[: len(MARK)]):
        raise InputError(
            "it is not a stored model. Give an ONNX model to onnx_norm.backend.prepare, whose "
            "result has `save`, or store it with `onnx-norm MODEL --emit native`."
        )
    if len(head) < _HEAD.size:
        raise InputError(f"it is {'cut short' if head else 'empty'}. {_AGAIN}")
    _, version, _, length = _HEAD.unpack(head)
    if version > VERSION:
        raise InputError(
            f"its format has version {version}, and this onnx_norm reads up to {VERSION}. "
            "Upgrade onnx_norm, or store the model again with this one."
        )
    return int(length)
