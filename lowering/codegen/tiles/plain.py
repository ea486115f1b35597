"""Tiles that multiply and add in one type: floats, and wide integers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from lowering.codegen.text import Function, memref, vector
from lowering.codegen.tiles.format import Format, Stream
from lowering.common.dtypes import FLOAT, FLOATS, FLOATS_16
from lowering.mlir.module import element_name


@dataclass(frozen=True, kw_only=True)
class Plain(Format):
    """A right factor of 16-bit floats is widened in registers."""

    stored: DataType

    unroll = 4

    @property
    def name(self) -> str:
        return element_name(self.stored)

    @property
    def left(self) -> DataType:
        return self.accumulator

    @property
    def right(self) -> Sequence[Stream]:
        return [Stream(self.stored, 1)]

    @property
    def accumulator(self) -> DataType:
        return FLOAT if self.stored in FLOATS_16 else self.stored

    @property
    def step(self) -> int:
        return 1

    @property
    def spare_registers(self) -> int:
        return 1

    def add_step(
        self, code: Function, rows: Sequence[str], step: str, place: str, sums: Sequence[str]
    ) -> list[str]:
        kind, left, stored = self.sum_type, element_name(self.left), element_name(self.stored)
        columns = []
        for first in range(0, self.width, self.lanes):
            loaded = code.load(
                "%right0", code.index((place, self.width), first), self.lanes, stored
            )
            columns.append(code.convert("arith.extf", loaded, vector(self.lanes, stored), kind))
        earlier, later = iter(sums), list[str]()
        for row in rows:
            element = code.op(f"memref.load %left[{code.index(row, step)}] : {memref(left)}")
            a = code.convert("vector.broadcast", element, left, kind)
            later += [self._multiply_add(code, a, b, next(earlier)) for b in columns]
        return later

    def _multiply_add(self, code: Function, a: str, b: str, total: str) -> str:
        kind = self.sum_type
        if self.accumulator in FLOATS:
            return code.multiply_add(kind, a, b, total)
        return code.apply("arith.addi", kind, total, code.apply("arith.muli", kind, a, b))
