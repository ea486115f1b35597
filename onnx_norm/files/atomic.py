"""Writing files so that a name never stands for half of one."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from onnx_norm.errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` once the block has ended well."""
    with writing(path):
        # /dev/null and /dev/stdout must stay what they are.
        is_descriptor = path.is_symlink() and path.absolute().parts[1] in ("dev", "proc")
        if is_descriptor or (path.exists() and not path.is_file()):
            with path.open("wb") as file:
                yield file
            return
        with scratch_beside(path) as partial:
            with partial.open("xb") as file:
                yield file
                flush(file)
            if path.exists():
                shutil.copymode(path, partial)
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
