"""Sums of products of small integers, in each machine's instructions. None of them saturates."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lowering.codegen.machine import ByteDot, Simd
from lowering.codegen.text import Function, vector

# By the bytes of a register.
_PAIRS = {16: "x86.sse2.pmadd.wd", 32: "x86.avx2.pmadd.wd", 64: "x86.avx512.pmaddw.d.512"}
_BYTE_PAIRS = {
    16: "x86.ssse3.pmadd.ub.sw.128",
    32: "x86.avx2.pmadd.ub.sw",
    64: "x86.avx512.pmaddubs.w.512",
}
# A pair of products of a nibble and a byte is at most 2 * 15 * 127, so this many fit in 16 bits.
MAX_NIBBLE_TERMS = 8


def add_pairs(code: Function, simd: Simd, total: str, a: str, b: str) -> str:
    """Adds two products of int16 to each lane."""
    words, pairs = vector(simd.lanes, "i32"), vector(2 * simd.lanes, "i16")
    if simd.dot is not ByteDot.PMADD:
        return _add_groups(code, simd, total, a, b, 2)
    sums = _intrinsic(code, _PAIRS[simd.register_bytes], words, (a, pairs), (b, pairs))
    return code.apply("arith.addi", words, total, sums)


def add_quads(code: Function, simd: Simd, total: str, a: str, b: str) -> str:
    """Adds four products of bytes to each lane. They are signed, but `a` is not with VNNI."""
    words, quads = vector(simd.lanes, "i32"), vector(4 * simd.lanes, "i8")
    if simd.dot not in (ByteDot.VNNI, ByteDot.SDOT):
        return _add_groups(code, simd, total, a, b, 4)
    vnni = f"x86.avx512.vpdpbusd.{8 * simd.register_bytes}"
    name = vnni if simd.dot is ByteDot.VNNI else "aarch64.neon.sdot"
    return _intrinsic(code, name, words, (total, words), (a, quads), (b, quads))


class NibbleSum:
    """In each lane, sums up to `MAX_NIBBLE_TERMS` products of four nibbles and four bytes."""

    def __init__(self, code: Function, simd: Simd, total: str | None) -> None:
        self._code, self._simd = code, simd
        self._total = total or code.constant(0, vector(simd.lanes, "i32"))
        self._halves = vector(2 * simd.lanes, "i16")
        self._narrow: str | None = None

    def add(self, nibbles: str, signed: str) -> None:
        code, simd = self._code, self._simd
        if simd.dot is not ByteDot.PMADD:
            self._total = add_quads(code, simd, self._total, nibbles, signed)
            return
        name, quads = _BYTE_PAIRS[simd.register_bytes], vector(4 * simd.lanes, "i8")
        pairs = _intrinsic(code, name, self._halves, (nibbles, quads), (signed, quads))
        self._narrow = (
            code.apply("arith.addi", self._halves, self._narrow, pairs) if self._narrow else pairs
        )

    def total(self) -> str:
        if self._narrow is None:
            return self._total
        ones = self._code.constant(1, self._halves)
        return add_pairs(self._code, self._simd, self._total, self._narrow, ones)


def _add_groups(code: Function, simd: Simd, total: str, a: str, b: str, group: int) -> str:
    count = group * simd.lanes
    narrow, wide = vector(count, f"i{32 // group}"), vector(count, "i32")
    factors = (code.convert("arith.extsi", x, narrow, wide) for x in (a, b))
    products = code.apply("arith.muli", wide, *factors)
    members = (
        code.op(
            f"vector.shuffle {products}, {products} {[*range(n, count, group)]} : {wide}, {wide}"
        )
        for n in range(group)
    )
    add = functools.partial(code.apply, "arith.addi", vector(simd.lanes, "i32"))
    return add(total, functools.reduce(add, members))


def _intrinsic(code: Function, name: str, result: str, *operands: Sequence[str]) -> str:
    values, kinds = (", ".join(each) for each in zip(*operands, strict=True))
    return code.op(f'llvm.call_intrinsic "llvm.{name}"({values}) : ({kinds}) -> {result}')


def repeated_word(code: Function, simd: Simd, word: str, source: str, bits: int) -> str:
    """Returns a register with these 32 bits in each lane, as integers of `bits` bits."""
    one, words = vector(1, "i32"), vector(simd.lanes, "i32")
    spread = code.convert(
        "vector.broadcast", code.convert("vector.bitcast", word, source, one), one, words
    )
    return code.convert(
        "vector.bitcast", spread, words, vector(simd.lanes * 32 // bits, f"i{bits}")
    )
