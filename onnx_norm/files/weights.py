"""Tensors that stay in their files until something needs their elements."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from lowering.common.dtypes import Array
from onnx_norm.errors import InputError

CHUNK_BYTES = 1 << 23


class FileTensor(ir.ExternalTensor):
    """Unlike its base, it maps nothing, keeps no descriptor, and follows links into a store."""

    checksum: str | None = None
    # The file of the model that names it, with links followed.
    real_model: Path | None = None
    # Its file, once `check_files` has passed that.
    real_path: Path | None = None

    @classmethod
    def like(cls, tensor: ir.ExternalTensor, folder: str | os.PathLike[str]) -> FileTensor:
        return cls(
            tensor.location,
            tensor.offset,
            tensor.length,
            tensor.dtype,
            shape=tensor.shape,
            name=tensor.name,
            doc_string=tensor.doc_string,
            metadata_props=dict(tensor.metadata_props),
            base_dir=folder,
        )

    def numpy(self) -> Array:
        proto = onnx.TensorProto(
            data_type=self.dtype, dims=self.shape.numpy(), raw_data=self.tobytes()
        )
        return np.asarray(onnx.numpy_helper.to_array(proto))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def tobytes(self) -> bytes:
        return b"".join(bytes(chunk) for chunk in self.chunks())

    def tofile(self, file: BinaryIO) -> None:
        for chunk in self.chunks():
            file.write(bytes(chunk))

    def chunks(self) -> Iterator[bytes | int]:
        """The bytes, piece by piece. A hole in a sparse file is given as its length."""
        [path] = [self.real_path] if self.real_path else check_files([self])
        start = self.offset or 0
        try:
            with path.open("rb", buffering=0) as file:
                for at in range(start, start + self.nbytes, CHUNK_BYTES):
                    size = min(CHUNK_BYTES, start + self.nbytes - at)
                    if _is_hole(file.fileno(), at, size):
                        yield size
                        continue
                    file.seek(at)
                    if len(chunk := file.read(size)) != size:
                        raise InputError(f"weight file {self.location} changed while it was read")
                    yield chunk
        except OSError as error:
            raise InputError(
                f"cannot read weight file {self.location}: {error.strerror}"
            ) from error


def _is_hole(descriptor: int, at: int, size: int) -> bool:
    try:
        return os.lseek(descriptor, at, os.SEEK_DATA) >= at + size
    except AttributeError:  # This system cannot tell.
        return False
    except OSError as error:
        return error.errno == errno.ENXIO and os.fstat(descriptor).st_size >= at + size


class _File(NamedTuple):
    """A weight file, as a model names it."""

    folder: str
    location: str
    real_model: Path | None

    @classmethod
    def of(cls, tensor: ir.ExternalTensor) -> _File:
        real_model = tensor.real_model if isinstance(tensor, FileTensor) else None
        return cls(os.fspath(tensor.base_dir), os.fspath(tensor.location), real_model)


def check_files(tensors: Iterable[ir.TensorProtocol]) -> set[Path]:
    """The real paths of the files that hold these tensors. Each is in bounds and long enough."""
    ends: dict[_File, int] = {}
    listed = [tensor for tensor in tensors if isinstance(tensor, ir.ExternalTensor)]
    for tensor in listed:
        start, size = tensor.offset or 0, tensor.nbytes
        if start < 0 or tensor.length not in (None, 0, size):
            problem = f"weight '{tensor.name}' needs {size:,} bytes, not {tensor.length} at {start}"
            raise InputError(f"{problem}. Export the model again.")
        file = _File.of(tensor)
        ends[file] = max(ends.get(file, 0), start + size)
    paths = {file: _checked(file, end) for file, end in ends.items()}
    for tensor in listed:
        if isinstance(tensor, FileTensor):
            tensor.real_path = paths[_File.of(tensor)]
    return set(paths.values())


def _checked(file: _File, end: int) -> Path:
    folder, location = Path(file.folder), file.location
    try:
        home, path = folder.resolve(), (folder / location).resolve()
        is_plain = not Path(location).is_absolute() and ".." not in Path(location).parts
        is_near = path.is_relative_to(home) or _is_cached_blob(home, path)
        if not is_plain or not (is_near or _is_stored_with(file.real_model, path)):
            raise InputError(
                f"weight file '{location}' is outside the model's folder. "
                "Copy it into that folder, under a plain relative name."
            )
        status = path.stat()
    except FileNotFoundError as error:
        raise InputError(
            f"weight file '{location}' is missing from {folder}. Put it beside the model."
        ) from error
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot read weight file '{location}': {error}") from error
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"weight file '{location}' is not a file. Export the model again.")
    if status.st_size < end:
        problem = f"weight file '{location}' is too short: {status.st_size:,} bytes of {end:,}"
        raise InputError(f"{problem}. Download it again; with Git LFS, run 'git lfs pull'.")
    return path


def _is_cached_blob(home: Path, path: Path) -> bool:
    """In a Hugging Face cache, REPO/snapshots/REVISION/... has links into REPO/blobs."""
    return any(p.name == "snapshots" and path.parent == p.parent / "blobs" for p in home.parents)


def _is_stored_with(real_model: Path | None, path: Path) -> bool:
    """A model that is a link may have weights in its real folder, as in ONNX Runtime.

    DVC spreads that folder over subfolders, named for the first two digits of each file's hash.
    """
    if real_model is None:
        return False
    folders = real_model.parent, path.parent
    if all(re.fullmatch("[0-9a-f]{2}", folder.name) for folder in folders):
        return folders[0].parent == folders[1].parent
    return path.is_relative_to(real_model.parent)


def can_share(folder: Path, location: str) -> bool:
    """Whether a model in `folder` may name this file. The checker rejects links of either kind."""
    path = folder.resolve() / location
    return path.resolve() == path and path.stat().st_nlink == 1
