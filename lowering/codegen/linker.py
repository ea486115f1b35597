"""Linking an object file into this process, and calling its function."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lowering.codegen.processors import host, llvmlite, target_of
from lowering.common.errors import RunError

_PACKED = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@dataclass(frozen=True)
class Function:
    """Machine code in this process, which lasts as long as `owner`.

    It takes one array, with the address of each argument and then that of the result.
    """

    address: int
    owner: object

    def __call__(self, pointers: Sequence[int], result: Any) -> None:
        # The pointers, then the address of each, and then that of the result.
        cells = np.empty(2 * len(pointers) + 1, np.uintp)
        first, end = cells.ctypes.data, cells.ctypes.data + len(pointers) * cells.itemsize
        cells[:] = *pointers, *range(first, end, cells.itemsize), ctypes.addressof(result)
        _PACKED(self.address)(end)


def assembled(text: str) -> bytes:
    """An object file for this process, of LLVM IR as it is."""
    target, module = target_of(host()), llvmlite().parse_assembly(text)
    return bytes(target.emit_object(module))


class Library(NamedTuple):
    """Machine code in this process, which lasts as long as `owner`."""

    addresses: Mapping[str, int]
    owner: object


def link(
    code: bytes, exported: Sequence[str], symbols: Mapping[str, int], extra: str = ""
) -> Library:
    """Link an object file, and any `extra` LLVM IR, to these symbols and those of this process."""
    llvm = llvmlite()
    engine = llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_ir(extra).add_current_process()
    for name, address in symbols.items():
        builder.import_symbol(name, address)
    for name in exported:
        builder.export_symbol(name)
    library = builder.link(engine, "model")
    return Library({name: library[name] for name in exported}, (library, engine))


def load_object(
    code: bytes, entry: str, count: int, symbols: Mapping[str, int] | None = None
) -> Function:
    """Link an object file into this process. Its function takes `count` pointers."""
    try:
        library = link(code, ["call.packed"], symbols or {}, _unpacking(entry, count))
    except RuntimeError as error:
        raise RunError(f"LLVM cannot load the object file: {error}") from error
    return Function(library.addresses["call.packed"], library)


def _unpacking(entry: str, count: int) -> str:
    """A caller of `entry` with `Function`'s convention: ctypes passes at most 1,024 arguments."""
    lines = [f"declare i32 @{entry}({', '.join(['ptr'] * count)})"]
    lines += ["define void @call.packed(ptr %cells) noinline optnone {"]
    for i in range(count + 1):
        lines += [f"%cell{i} = getelementptr ptr, ptr %cells, i32 {i}"]
        lines += [f"%address{i} = load ptr, ptr %cell{i}"]
    lines += [f"%argument{i} = load ptr, ptr %address{i}" for i in range(count)]
    lines += [f"%code = call i32 @{entry}({', '.join(f'ptr %argument{i}' for i in range(count))})"]
    return "\n".join([*lines, f"store i32 %code, ptr %address{count}", "ret void", "}"])
