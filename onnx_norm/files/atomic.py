"""Writing files so that a name never stands for half of one, nor for half of a set."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from onnx_norm.errors import InputError


class _Batch:
    """Files that are whole, and wait for their names."""

    def __init__(self) -> None:
        # Each name's new file. The first decides whether the batch takes place.
        self.partials: dict[Path, Path] = {}
        # Files that already have a name which was free, and that go if the batch does not.
        self.additions: list[Path] = []
        # It owns the scratch names.
        self.scratch = contextlib.ExitStack()
        self.is_done = False

    def stage(self, partial: Path, path: Path) -> None:
        if path.exists():
            shutil.copymode(path, partial)
        self.partials[path] = partial

    def commit(self) -> None:
        """Several names cannot change at once. So the others' old files first move out of the way.

        A kill in between leaves a file missing, but never an old one beside a new one.
        """
        if not self.partials:
            self.is_done = True
            return
        (first, partial), *others = self.partials.items()
        earlier = {path: self.scratch.enter_context(scratch_beside(path)) for path, _ in others}
        try:
            for path, aside in earlier.items():
                with writing(path), contextlib.suppress(FileNotFoundError):
                    path.rename(aside)
            with writing(first):
                partial.replace(first)
        finally:
            self.is_done = not partial.exists()
            for path, source in others if self.is_done else earlier.items():
                if os.path.lexists(source):
                    with writing(path):
                        source.replace(path)


_batch: ContextVar[_Batch | None] = ContextVar("batch", default=None)


@contextlib.contextmanager
def together() -> Iterator[_Batch]:
    """The files written in the outermost such block all take their names at its end, or none."""
    if (batch := _batch.get()) is not None:
        yield batch
        return
    token = _batch.set(batch := _Batch())
    try:
        with batch.scratch:
            yield batch
            batch.commit()
    finally:
        _batch.reset(token)
        for path in () if batch.is_done else batch.additions:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` once the block, and any `together`, has ended well."""
    with together() as batch, writing(path):
        if _is_device(path):
            with path.open("wb") as file:
                yield file
            return
        partial = batch.scratch.enter_context(scratch_beside(path))
        with partial.open("xb") as file:
            yield file
            flush(file)
        batch.stage(partial, path)


@contextlib.contextmanager
def replacing_by_name(path: Path) -> Iterator[Path]:
    """For another library's writer: a stand-in for `path`, in a new folder.

    All that is written to that folder then moves beside `path`, together.
    """
    with together() as batch, writing(path):
        if _is_device(path):
            yield path
            return
        scratch = tempfile.TemporaryDirectory(".partial", ".onnx_norm-", path.absolute().parent)
        folder = Path(batch.scratch.enter_context(scratch))
        yield folder / path.name
        for partial in sorted(folder.iterdir()):
            with partial.open("r+b") as file:
                flush(file)
            with writing(destination := path.with_name(partial.name)):
                batch.stage(partial, destination)


def _is_device(path: Path) -> bool:
    """/dev/null and /dev/stdout must stay what they are."""
    is_descriptor = path.is_symlink() and path.absolute().parts[1] in ("dev", "proc")
    return is_descriptor or (path.exists() and not path.is_file())


def add(partial: Path, path: Path) -> None:
    """Give a file a name that is free. Within `together`, it is removed if the rest fails."""
    with together() as batch, writing(path):
        batch.additions.append(path)
        partial.replace(path)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Says in our words why `path` cannot be written."""
    try:
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder. Name a file.")
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A new name in the same folder. Whatever has it when the block ends is removed."""
    partial = path.with_name(f".onnx_norm-{secrets.token_hex(4)}.partial")
    try:
        yield partial
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def require_space(path: Path, needed: int, remedy: str) -> None:
    with writing(path):
        free = shutil.disk_usage(path.absolute().parent).free
    if needed > free:
        problem = (
            f"the weights need {needed / 1e6:,.0f} MB of space and {free / 1e6:,.0f} MB are free"
        )
        raise InputError(f"cannot write {path}: {problem}. {remedy}")


def refuse_overwriting(path: Path, files: Collection[Path]) -> None:
    """`files` are inputs of this run."""
    with writing(path):
        if path.exists() and any(path.samefile(file) for file in files if os.path.exists(file)):  # noqa: PTH110
            raise InputError(
                f"cannot write {path}: it is an input, or holds its weights. Choose another name."
            )
