"""Tiles for weights of 2, 4 or 8 bits, in blocks with a scale each. They unpack in registers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType

from lowering.codegen.text import Function, memref, vector
from lowering.codegen.tiles import dots
from lowering.codegen.tiles.format import Format, Stream
from lowering.common.dtypes import FLOAT, UINT32, Array
from lowering.mlir.module import element_name

# The columns that are packed at a time, which bounds the memory that this takes.
_PANELS_AT_ONCE = 64
_BYTE_LIMIT = 127


@dataclass(frozen=True, kw_only=True)
class Blocks(Format):
    """Computes each weight as `(code - zero) * scale`, just as dequantizing it would.

    A word holds unsigned codes of one column. Field `f` of its byte `b` is that at depth `4f + b`,
    so that one shift and one mask give four neighbours.
    """

    bits: int
    block_size: int
    # The zero point of all blocks. Without one, each has its own, of `zero_type`: uint8 or float.
    zero: int | None
    zero_type: DataType

    @property
    def name(self) -> str:
        zero = self.zero_type.name if self.zero is None else self.zero
        return f"{type(self).__name__}.{self.bits}.{self.block_size}.{zero}".lower()

    @property
    def left(self) -> DataType:
        return FLOAT

    @property
    def right(self) -> Sequence[Stream]:
        zeros = [Stream(self.zero_type, 1)] if self.zero is None else []
        return [Stream(UINT32, self._words), Stream(FLOAT, 1), *zeros]

    @property
    def accumulator(self) -> DataType:
        return FLOAT

    @property
    def step(self) -> int:
        return self.block_size

    @property
    def spare_registers(self) -> int:
        return 5

    @property
    def _words(self) -> int:
        return self.block_size * self.bits // 32

    def packed(self, codes: Array, scales: Array, zeros: Array) -> list[Array]:
        """Returns the streams. The arrays are `[depth, columns]`, or `[blocks, columns]`."""
        (depth, columns), fields = codes.shape, 8 // self.bits
        words = np.zeros((columns, len(scales) * self._words, 4), np.uint8)
        for first in range(0, columns, count := _PANELS_AT_ONCE * self.width):
            part = codes[:, first : first + count].T
            part = np.pad(part, [(0, 0), (0, len(scales) * self.block_size - depth)])
            for field, each in enumerate(np.moveaxis(part.reshape(len(part), -1, fields, 4), 2, 0)):
                words[first : first + count] |= each << field * self.bits
        arrays = [words.view(np.uint32)[..., 0].T, scales, *([zeros] if self.zero is None else [])]
        return [self.panels(x[None], s.dtype, 1) for x, s in zip(arrays, self.right, strict=True)]

    def add_step(
        self, code: Function, rows: Sequence[str], step: str, place: str, sums: Sequence[str]
    ) -> list[str]:
        kind, words = self.sum_type, vector(self.lanes, "i32")
        scales, zeros = self._parameters(code, place)
        mask = code.constant(2**self.bits - 1, words)

        def add_word(word: str, totals: list[str]) -> list[str]:
            loaded = self._load(code, "%right0", code.index((place, self._words), word), "i32")
            first = code.index((step, self.block_size), (word, 32 // self.bits))
            for depth in range(32 // self.bits):
                shift = code.constant(depth % 4 * 8 + depth // 4 * self.bits, words)
                weights = []
                for x, zero, scale in zip(loaded, zeros, scales, strict=True):
                    x = code.apply(
                        "arith.andi", words, code.apply("arith.shrui", words, x, shift), mask
                    )
                    x = code.apply(
                        "arith.subf", kind, code.convert("arith.sitofp", x, words, kind), zero
                    )
                    weights.append(code.apply("arith.mulf", kind, x, scale))
                earlier, totals = iter(totals), []
                for row in rows:
                    a = self._left_float(code, code.index(row, first, depth))
                    totals += [code.multiply_add(kind, a, b, next(earlier)) for b in weights]
            return totals

        return code.loop((0, self._words, 1), add_word, sums, kind)

    def _parameters(self, code: Function, place: str) -> tuple[list[str], list[str]]:
        """Returns the block's scales and zero points, as floats."""
        scales = self._load(code, "%right1", place, "f32")
        if self.zero is not None:
            return scales, [code.constant(self.zero, self.sum_type)] * self.vectors
        stored = vector(self.lanes, name := element_name(self.zero_type))
        zeros = self._load(code, "%right2", place, name)
        return scales, [code.convert("arith.uitofp", x, stored, self.sum_type) for x in zeros]

    def _load(self, code: Function, stream: str, row: str, element: str) -> list[str]:
        starts = (code.index((row, self.width), n) for n in range(0, self.width, self.lanes))
        return [code.load(stream, start, self.lanes, element) for start in starts]

    def _left_float(self, code: Function, at: str) -> str:
        element = code.op(f"memref.load %left[{at}] : {memref('f32')}")
        return code.convert("vector.broadcast", element, "f32", self.sum_type)


@dataclass(frozen=True, kw_only=True)
class RoundedBlocks(Blocks):
    """Rounds each block of the left factor to bytes, as ONNX Runtime does at accuracy level 4.

    A row is rounded in place. Each block becomes its bytes, its scale and the sum of the bytes.
    """

    @property
    def _record(self) -> int:
        """The floats that a rounded block takes."""
        return self.block_size // 4 + 2

    def row_preparer(self) -> str:
        return f"round_to_bytes.{self.block_size}"

    def helpers(self) -> Mapping[str, str]:
        size, name = self.block_size, self.row_preparer()
        code = Function(name, {"%left": memref("f32"), "%row": "index", "%steps": "index"})
        floats, words, small = (vector(size, each) for each in ("f32", "i32", "i8"))

        def round_block(block: str, _: list[str]) -> None:
            x = code.load("%left", code.index("%row", (block, size)), size, "f32")
            # As integers, magnitudes keep their order, and a NaN is the greatest.
            bits = code.convert("arith.bitcast", code.apply("math.absf", floats, x), floats, words)
            peak = code.op(f"vector.reduction <maxsi>, {bits} : {words} into i32")
            peak = code.convert("arith.bitcast", peak, "i32", "f32")
            limit = code.constant(_BYTE_LIMIT, "f32")
            factor = code.apply("arith.divf", "f32", limit, peak)
            x = code.apply(
                "arith.mulf", floats, x, code.convert("vector.broadcast", factor, "f32", floats)
            )
            x = code.apply("math.roundeven", floats, x)
            # A block of zeros, or one that is not finite, has no codes. Its scale tells the rest.
            fits = code.compare(
                "ole",
                floats,
                code.apply("math.absf", floats, x),
                code.constant(_BYTE_LIMIT, floats),
            )
            x = code.apply(
                "arith.select", f"{vector(size, 'i1')}, {floats}", fits, x, code.constant(0, floats)
            )
            x = code.convert("arith.fptosi", x, floats, words)
            total = code.op(f"vector.reduction <add>, {x} : {words} into i32")
            x = code.convert("arith.trunci", x, words, small)
            x = code.convert("vector.bitcast", x, small, vector(size // 4, "f32"))
            code.store(
                x, "%left", at := code.index("%row", (block, self._record)), size // 4, "f32"
            )
            scale = code.apply("arith.divf", "f32", peak, limit)
            for n, y in enumerate([scale, code.convert("arith.sitofp", total, "i32", "f32")]):
                code.effect(
                    f"memref.store {y}, %left[{code.index(at, size // 4 + n)}] : {memref('f32')}"
                )

        code.loop((0, "%steps", 1), round_block)
        return {name: code.text()}

    def add_step(
        self, code: Function, rows: Sequence[str], step: str, place: str, sums: Sequence[str]
    ) -> list[str]:
        kind, words = self.sum_type, vector(self.lanes, "i32")
        records = [code.index(row, (step, self._record)) for row in rows]
        products = iter(self._integer_products(code, records, place))
        (scales, zeros), earlier, later = self._parameters(code, place), iter(sums), []
        for record in records:
            own_scale, total = (
                self._left_float(code, code.index(record, self.block_size // 4 + n)) for n in (0, 1)
            )
            for scale, zero in zip(scales, zeros, strict=True):
                x = code.convert("arith.sitofp", next(products), words, kind)
                x = code.multiply_add(kind, code.apply("arith.negf", kind, zero), total, x)
                both = code.apply("arith.mulf", kind, scale, own_scale)
                later.append(code.multiply_add(kind, x, both, next(earlier)))
        return later

    def _integer_products(self, code: Function, records: Sequence[str], place: str) -> list[str]:
        """Returns one block's sums of codes times bytes, by row and then by vector."""
        sums = [dots.NibbleSum(code, self.simd, None) for _ in range(len(records) * self.vectors)]
        for quad, columns in enumerate(self._quads(code, place)):
            if quad and not quad % dots.MAX_NIBBLE_TERMS:
                sums = [dots.NibbleSum(code, self.simd, each.total()) for each in sums]
            each = iter(sums)
            for record in records:
                word = code.load("%left", code.index(record, quad), 1, "f32")
                a = dots.repeated_word(code, self.simd, word, vector(1, "f32"), 8)
                for b in columns:
                    next(each).add(b, a)
        return [each.total() for each in sums]

    def _quads(self, code: Function, place: str) -> Iterator[list[str]]:
        """Yields the codes of four rows of the block at a time, as bytes."""
        words = vector(self.lanes, "i32")
        mask = code.constant((2**self.bits - 1) * 0x01010101, words)
        for word in range(self._words):
            loaded = self._load(code, "%right0", code.index((place, self._words), word), "i32")
            for shift in range(0, 8, self.bits):
                moved = (
                    code.apply("arith.shrui", words, x, code.constant(shift, words)) for x in loaded
                )
                fields = (code.apply("arith.andi", words, x, mask) for x in moved)
                yield [
                    code.convert("vector.bitcast", x, words, vector(4 * self.lanes, "i8"))
                    for x in fields
                ]
