"""Tiles that multiply bytes exactly, into int32."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from lowering.codegen.machine import ByteDot
from lowering.codegen.text import Function, vector
from lowering.codegen.tiles import dots
from lowering.codegen.tiles.format import Format, Stream
from lowering.common.dtypes import INT8, INT16, INT32, UINT8
from lowering.mlir.module import element_name

_LEFT = {ByteDot.VNNI: UINT8, ByteDot.SDOT: INT8}


@dataclass(frozen=True, kw_only=True)
class Bytes(Format):
    """The right factor is signed. With no instruction for four bytes, both are widened to int16."""

    unroll = 2

    @property
    def name(self) -> str:
        return "bytes"

    @property
    def left(self) -> DataType:
        return _LEFT.get(self.simd.dot, INT16)

    @property
    def right(self) -> Sequence[Stream]:
        return [Stream(INT8, self.step)]

    @property
    def accumulator(self) -> DataType:
        return INT32

    @property
    def step(self) -> int:
        return 32 // self.left.bitwidth

    @property
    def spare_registers(self) -> int:
        return 2 if self.left == INT16 else 1

    def add_step(
        self, code: Function, rows: Sequence[str], step: str, place: str, sums: Sequence[str]
    ) -> list[str]:
        left, count, total = element_name(self.left), self.lanes * self.step, self.width * self.step
        columns = []
        for first in range(0, total, count):
            loaded = code.load("%right0", code.index((place, total), first), count, "i8")
            columns.append(
                code.convert("arith.extsi", loaded, vector(count, "i8"), vector(count, left))
            )
        add = dots.add_pairs if self.left == INT16 else dots.add_quads
        earlier, later = iter(sums), list[str]()
        for row in rows:
            word = code.load("%left", code.index(row, (step, self.step)), self.step, left)
            a = dots.repeated_word(
                code, self.simd, word, vector(self.step, left), self.left.bitwidth
            )
            later += [add(code, self.simd, next(earlier), a, b) for b in columns]
        return later
