"""An object file whose weights never pass through LLVM.

LLVM compiles a blank for each, and the file is then put together from pieces. In ELF, the blanks
are in a section that takes no room, and the weights go at the file's end. In any other format,
LLVM writes out the blanks, and each weight takes the place of its own.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from lowering.codegen.aligned import ALIGNMENT
from lowering.common.dtypes import Array
from lowering.common.maps import release_pages_of

_WRITTEN_AT_ONCE = 1 << 24
# LLVM stores nothing for a section whose name starts so. The rest is the name that it ends up with.
_EMPTY = ".bss."
_SYMBOLS, _STORED, _NOT_STORED = 2, 1, 8  # Types of section.
_LOADED, _FAR = 2, 0x10000000  # Their flags.


class ObjectFile(NamedTuple):
    pieces: Sequence[Array]

    def __bytes__(self) -> bytes:
        return b"".join(piece.data for piece in self.pieces)

    def write(self, file: BinaryIO) -> None:
        for piece in self.pieces:
            for start in range(0, piece.size, _WRITTEN_AT_ONCE):
                file.write(piece[start:][:_WRITTEN_AT_ONCE].data)
                release_pages_of(piece)


class Blanks(NamedTuple):
    weights: Mapping[str, Array]
    is_elf: bool
    # Whether the weights are beyond the reach of the default code model.
    are_far: bool
    # Marks a blank. The code holds no such text.
    tag: str

    def definitions(self) -> str:
        """As LLVM IR. `externally_initialized` keeps LLVM from reading the zeros."""
        return "\n".join(
            f'@"{name}" = externally_initialized constant {self._blank(number, len(data))}'
            f", align {ALIGNMENT}"
            for number, (name, data) in enumerate(self.weights.items())
        )

    def filled(self, code: memoryview) -> ObjectFile:
        """Keeps no reference to `code`."""
        if not self.weights:
            return ObjectFile([np.array(code)])
        return ObjectFile([*(self._appended(code) if self.is_elf else self._replaced(code))])

    def _blank(self, number: int, size: int) -> str:
        if self.is_elf:
            place = f'section "{_EMPTY}{".lrodata" if self.are_far else ".rodata"}.weights"'
            reach = ', code_model "large"' if self.are_far else ""
            return f"[{size} x i8] zeroinitializer, {place}{reach}"
        mark = f"{self.tag}{number:08}"
        head, tail = f"[{len(mark)} x i8]", f"[{size - len(mark)} x i8]"
        return f'<{{ {head}, {tail} }}> <{{ {head} c"{mark}", {tail} zeroinitializer }}>'

    def _replaced(self, code: memoryview) -> Iterator[Array]:
        done, numbered = 0, [*self.weights.values()]
        for mark in re.finditer(self.tag.encode() + rb"(\d{8})", code):
            yield np.array(code[done : mark.start()])
            yield (data := numbered[int(mark[1])])
            done = mark.start() + len(data)
        yield np.array(code[done:])

    def _appended(self, code: memoryview) -> Iterator[Array]:
        elf = _Elf(bytearray(code))
        places = sorted(elf.symbols_in_empty_sections(self.weights))
        if len(places) != len(self.weights) or places[0].section != places[-1].section:
            raise RuntimeError("its weights are not in one section")
        done, start = len(code), len(code) + -len(code) % ALIGNMENT
        elf.store(places[0].section, start, _LOADED | (_FAR if self.are_far else 0))
        yield np.frombuffer(elf.data, np.uint8)
        for place in places:
            yield np.zeros(start + place.offset - done, np.uint8)
            yield (data := self.weights[place.name])
            done = start + place.offset + len(data)


class _Place(NamedTuple):
    section: int
    offset: int
    name: str


class _Section(NamedTuple):
    """The first fields of its header."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class _Elf:
    """A little-endian file of 32 or 64 bits."""

    def __init__(self, data: bytearray) -> None:
        self.data, is_wide = data, data[4] == 2
        table, size, count = struct.unpack_from("<40xQ10xHH" if is_wide else "<32xI10xHH", data)
        self._header = struct.Struct("<IIQQQQI" if is_wide else "<7I")
        self._starts = range(table, table + size * count, size)
        self._sections = [_Section(*self._header.unpack_from(data, at)) for at in self._starts]
        self._is_wide = is_wide

    def symbols_in_empty_sections(self, names: Mapping[str, object]) -> Iterator[_Place]:
        [table] = (each for each in self._sections if each.type == _SYMBOLS)
        empty = {n for n, each in enumerate(self._sections) if each.type == _NOT_STORED}
        entries = self.data[table.offset : table.offset + table.size]
        for at, *fields in struct.iter_unpack("<I2xHQ8x" if self._is_wide else "<II6xH", entries):
            section, offset = fields if self._is_wide else reversed(fields)
            start = self._sections[table.link].offset + at
            name = self.data[start : self.data.index(0, start)].decode()
            if section in empty and name in names:
                yield _Place(section, offset, name)

    def store(self, number: int, offset: int, flags: int) -> None:
        """Says that an empty section's bytes are at this offset."""
        empty = self._sections[number]
        stored = empty._replace(
            name=empty.name + len(_EMPTY), type=_STORED, flags=flags, offset=offset
        )
        self._header.pack_into(self.data, self._starts[number], *stored)
