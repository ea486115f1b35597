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
from lowering.mlir.bindings import Module

_RELEASE_EVERY_BYTES = 1 << 23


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
