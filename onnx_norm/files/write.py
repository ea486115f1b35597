"""Writing a model and its weights."""

from __future__ import annotations

import contextlib
import filecmp
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import onnx
import onnx_ir as ir

from onnx_norm import progress
from onnx_norm.errors import InputError
from onnx_norm.files import atomic, formats, wire
from onnx_norm.files.converted import ConvertedTensor, pieces
from onnx_norm.files.preserve import SparseTensor
from onnx_norm.files.protos import Parts, training_weight_files
from onnx_norm.files.serialize import FileOffset, Skeleton
from onnx_norm.files.weights import FileTensor, can_share, check_files

# A runtime can map a weight in place only if it starts on a page.
_PAGE, _CACHE_LINE = 4096, 64
# Room for the references and lengths that filling a skeleton adds.
_BYTES_PER_WEIGHT = 64


def as_text(skeleton: Skeleton) -> str:
    """The model in ONNX's text format."""
    _refuse_losses(skeleton, formats.TEXT, None)
    return formats.serialized(skeleton.filled(), formats.TEXT).decode(errors="replace") + "\n"


def write(skeleton: Skeleton, path: Path) -> str:
    """Write in the format that the name implies. Returns where any external weights are."""
    check_files(skeleton.weights)
    atomic.refuse_overwriting(path, skeleton.preserved.weight_files)
    _refuse_losses(skeleton, formats.format_of(path), path)
    shared, moving = _sorted_weights(skeleton, path)
    notes = []
    if shared:
        named = ", ".join(shared[:3]) + (f" and {len(shared) - 3} more" if shared[3:] else "")
        notes.append(f"the output shares the input's weights in {named}; keep them together")
    if moving:
        notes.append(_write_with_weights(skeleton, moving, path))
    else:
        with atomic.replacing(path) as file:
            file.writelines(_encoded(skeleton, {}, path))
    return "; ".join(notes)


def _encoded(skeleton: Skeleton, moved: Mapping[int, FileOffset], path: Path) -> Iterator[bytes]:
    """The model's file, piece by piece, so that memory holds no second copy of its weights."""
    if formats.format_of(path) != formats.BINARY:
        yield _text(skeleton.filled(moved), path)
        return
    proto = skeleton.filled(moved, shelf := wire.Shelf[ir.TensorProtocol]())
    for piece in wire.with_weights(formats.serialized(proto, formats.BINARY), shelf):
        yield from [piece] if isinstance(piece, bytes) else map(bytes, _chunks(piece))


def _text(proto: onnx.ModelProto, path: Path) -> bytes:
    """ONNX's text printer writes "..." for some tensors, and does not escape every character."""
    if (kind := formats.format_of(path)) != formats.TEXT:
        return formats.serialized(proto, kind)
    with contextlib.suppress(UnicodeDecodeError, onnx.parser.ParseError):
        if b"\r" not in (text := formats.serialized(proto, kind)):  # It is read as a line feed.
            onnx.parser.parse_model(text.decode())
            return text
    raise InputError(
        f"cannot write {path}: ONNX's text format would lose part of this model, such as a 4-bit "
        "tensor or a string's bytes. Write .textproto."
    )


def _refuse_losses(skeleton: Skeleton, kind: str, path: Path | None) -> None:
    kept = skeleton.preserved
    is_sparse = any(isinstance(tensor, SparseTensor) for tensor in skeleton.weights)
    if kind == formats.TEXT and (kept.training_info or is_sparse):
        raise InputError(
            "ONNX's text format has no sparse tensors or training_info. Write .textproto."
        )
    if (
        path
        and kept.training_folder
        and kept.training_folder.resolve() != path.absolute().parent.resolve()
    ):
        raise InputError(
            f"cannot write {path}: training_info has weight files. Write beside the input."
        )


def _sorted_weights(
    skeleton: Skeleton, path: Path
) -> tuple[list[str], dict[int, ir.TensorProtocol]]:
    """The files that the output can share, and the weights that must go to a file of its own."""
    folder = path.absolute().parent
    is_shared: dict[tuple[object, object], bool] = {}
    moving: dict[int, ir.TensorProtocol] = {}
    inline = {}
    for index, tensor in enumerate(skeleton.weights):
        if isinstance(tensor, ir.ExternalTensor):
            if (key := (tensor.base_dir, tensor.location)) not in is_shared:
                is_beside = Path(tensor.base_dir).resolve() == folder.resolve()
                is_shared[key] = is_beside and can_share(folder, os.fspath(tensor.location))
            if not is_shared[key]:
                moving[index] = tensor
        elif isinstance(tensor, ConvertedTensor) and tensor.is_from_file:
            moving[index] = tensor
        elif not isinstance(tensor, SparseTensor):
            inline[index] = tensor
    if inline:
        size = sum(tensor.nbytes + _BYTES_PER_WEIGHT for tensor in inline.values())
        if size + skeleton.proto.ByteSize() > formats.MAX_PROTOBUF_BYTES:
            moving |= inline
    return [str(location) for (_, location), shared in is_shared.items() if shared], moving


def _write_with_weights(
    skeleton: Skeleton, moving: Mapping[int, ir.TensorProtocol], path: Path
) -> str:
    """Two files cannot be replaced at once. So new weights never take a name that is in use."""
    needed = sum(tensor.nbytes for tensor in moving.values())
    atomic.require_space(path, needed, "Write it beside the input, where it can share them.")
    earlier = weight_files(path) - skeleton.preserved.weight_files
    stem = path.name.encode(errors="replace").decode()  # A location must be UTF-8.
    with atomic.writing(path), atomic.scratch_beside(path) as partial:
        offsets = _stream(moving, partial, needed)
        names = (f"{stem}.{n}.data" if n else f"{stem}.data" for n in itertools.count())
        weights = next(
            candidate
            for candidate in map(path.with_name, names)
            if not os.path.lexists(candidate) or _is_same(candidate, partial)
        )
        moved = {index: (weights.name, at) for index, at in offsets.items()}
        with atomic.replacing(path) as file:
            file.writelines(_encoded(skeleton, moved, path))
            atomic.flush(file)
            if not weights.exists():
                atomic.add(partial, weights)
    # Another model may share them, so they are not ours to remove.
    unused = sorted(file.name for file in earlier if file.name != weights.name and file.exists())
    note = f"the weights are in {weights.name}"
    return f"{note}; it no longer needs {', '.join(unused[:3])}" if unused else note


def _is_same(existing: Path, new: Path) -> bool:
    is_usable = existing.is_file() and can_share(existing.absolute().parent, existing.name)
    return is_usable and filecmp.cmp(existing, new, shallow=False)


def weight_files(path: Path) -> set[Path]:
    """Those that the model at `path` names, if there is a model."""
    try:
        proto = formats.read_proto(path, None) if os.path.isfile(path) else onnx.ModelProto()  # noqa: PTH113
        names = Parts.of(proto).weight_files() | training_weight_files(proto)
    except InputError:
        return set()
    return {path.absolute().parent / name for name in names}


def _stream(moving: Mapping[int, ir.TensorProtocol], path: Path, total: int) -> dict[int, int]:
    """Returns each weight's offset."""
    offsets = {}
    with path.open("xb") as file, progress.step("weights", total) as advance:
        for index, tensor in moving.items():
            alignment = _PAGE if tensor.nbytes >= _PAGE * _CACHE_LINE else _CACHE_LINE
            offsets[index] = file.seek(-file.tell() % alignment, os.SEEK_CUR)
            for chunk in _chunks(tensor):
                if isinstance(chunk, int):
                    file.seek(chunk, os.SEEK_CUR)
                else:
                    file.write(chunk)
                advance(chunk if isinstance(chunk, int) else len(chunk))
        file.truncate()
        atomic.flush(file)
    return offsets


def _chunks(tensor: ir.TensorProtocol) -> Iterable[bytes | int]:
    is_plain_array = type(tensor) is ir.Tensor and tensor.dtype.bitwidth % 8 == 0
    if is_plain_array or isinstance(tensor, ConvertedTensor):
        return (piece.tobytes() for piece in pieces(tensor))
    return tensor.chunks() if isinstance(tensor, FileTensor) else [tensor.tobytes()]
