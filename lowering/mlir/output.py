"""A finished module as text or bytecode."""

from __future__ import annotations

import contextlib
import io
import signal
import threading
from collections.abc import Iterator
from typing import BinaryIO

from lowering.core.weights import Weights
from lowering.mlir import walk
from lowering.mlir.bindings import Module, Operation

_RELEASE_EVERY_BYTES = 1 << 23
_RESOURCE_SECTION = 5


def as_text(module: Module, *, generic: bool = False) -> str:
    """The whole module, with weights and locations."""
    text = module.operation.get_asm(
        enable_debug_info=True, print_generic_op_form=generic, assume_verified=True
    )
    return str(text).rstrip("\n") + "\n"


def functions_as_text(module: Module) -> str:
    """Returns the ops and their types for a quick search, without any weight."""
    return "".join(
        op.get_asm(use_local_scope=True, assume_verified=True, large_elements_limit=1)
        for op in walk.operations(module.body)
        if op.name == "func.func"
    )


def as_bytecode(module: Module) -> bytes:
    module.operation.write_bytecode(buffer := io.BytesIO())
    return buffer.getvalue()


def resource_bytes(op: Operation, size: int) -> memoryview:
    """The `size` bytes of the one resource that `op` has. The bindings show them only in bytecode.

    See https://mlir.llvm.org/docs/BytecodeFormat.
    """
    op.write_bytecode(file := io.BytesIO())
    file.seek(len(b"ML\xefR"))
    _read_varint(file)  # The version.
    while file.read(1).strip(b"\0"):  # The producer's name.
        pass
    while True:
        has_alignment, section = divmod(file.read(1)[0], 0x80)
        length = _read_varint(file)
        alignment = _read_varint(file) if has_alignment else 1
        end = file.seek(-file.tell() % alignment + length, io.SEEK_CUR)
        if section == _RESOURCE_SECTION:
            return file.getbuffer()[end - size : end]


def _read_varint(file: BinaryIO) -> int:
    """The lowest set bit of the first byte tells how many bytes there are."""
    first = file.read(1)
    count = (first[0] & -first[0]).bit_length()
    return int.from_bytes(first + file.read(count - 1), "little") >> count


def write_module(
    module: Module, file: BinaryIO, weights: Weights, *, bytecode: bool, generic: bool = False
) -> None:
    """Write piece by piece, so that mapped weights are never all in memory."""
    if not bytecode and weights.embedded_bytes < _RELEASE_EVERY_BYTES:
        file.write(as_text(module, generic=generic).encode())  # Far fewer calls into Python.
        return
    sink = _Sink(file, weights)
    with sink.deferring_errors():
        if bytecode:
            module.operation.write_bytecode(sink)
        else:
            options = {"enable_debug_info": True, "print_generic_op_form": generic}
            module.operation.print(file=sink, binary=True, **options)


class _Sink:
    """MLIR calls `write` from C++, where an exception would end the process."""

    def __init__(self, file: BinaryIO, weights: Weights) -> None:
        self._file = file
        self._weights = weights
        self._unreleased = 0
        self._error: BaseException | None = None

    def write(self, data: bytes) -> None:
        if self._error is None:
            try:
                self._file.write(data)
            except OSError as error:
                self._error = error
        self._unreleased += len(data)
        if self._unreleased >= _RELEASE_EVERY_BYTES:
            self._weights.release_pages()
            self._unreleased = 0

    @contextlib.contextmanager
    def deferring_errors(self) -> Iterator[None]:
        def interrupt(*_: object) -> None:
            self._error = KeyboardInterrupt()

        with contextlib.ExitStack() as undo:
            for number in (signal.SIGINT, signal.SIGTERM):
                is_main = threading.current_thread() is threading.main_thread()
                if is_main and signal.getsignal(number) is signal.default_int_handler:
                    undo.callback(signal.signal, number, signal.signal(number, interrupt))
            yield
        if self._error is not None:
            raise self._error
