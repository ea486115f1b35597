"""Operators on the ids of tokens and features."""

from __future__ import annotations

import math

from onnx_ir import DataType

from lowering.common.dtypes import BOOL, INT32, UINT32, UINT64
from onnx_norm.decompositions.registry import Uncovered, microsoft
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@microsoft("NGramRepeatBlock", grade=Grade.EXACT)
def block_repeats(ids: Expr, scores: Expr, *, ngram_size: int) -> Expr:
    """Gives -inf to each token that would complete an n-gram that its sequence already has."""
    if ngram_size < 1:
        raise Uncovered(f"an ngram_size of {ngram_size}")
    length, tokens = ids.size(1), scores.size(1)
    count = op.Max(ids.index(length - ngram_size + 1), 0)
    repeats = ids.constant(True, BOOL)
    for place in range(ngram_size - 1):
        recent = ids.slice(1, count + place, count + place + 1)
        repeats &= ids.slice(1, place, count + place).eq(recent)
    # The n-grams that do not repeat write to a spare column.
    banned = op.Where(repeats, ids.slice(1, ngram_size - 1, length), ids.index(tokens))
    never = op.Expand(scores.constant(-math.inf), op.Shape(banned))
    wider = op.Pad(scores, pads=[0, 0, 0, 1])
    return op.ScatterElements(wider, banned, never, axis=1).slice(1, 0, tokens)


@microsoft("MurmurHash3", grade=Grade.EXACT)
def murmur_hash(x: Expr, *, seed: int = 0, positive: int = 1) -> Expr:
    """The 32-bit hash of each element's bytes, from the least significant on."""
    if x.dtype.itemsize not in (4, 8):
        raise Uncovered(f"elements of {x.dtype.bitwidth} bits")
    bits = _bits(x, UINT32 if x.dtype.itemsize == 4 else UINT64)
    words = [bits] if bits.dtype == UINT32 else [bits, _right(bits, 32)]
    state = x.constant(seed % 2**32, UINT32)
    for word in words:
        mixed = _rotated(word.cast(UINT32) * 0xCC9E2D51, 15) * 0x1B873593
        state = _rotated(op.BitwiseXor(state, mixed), 13) * 5 + 0xE6546B64
    state = op.BitwiseXor(state, 4 * len(words))
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        state = op.BitwiseXor(state, _right(state, shift)) * factor
    return op.BitwiseXor(state, _right(state, 16)).cast(UINT32 if positive == 1 else INT32)


def _bits(x: Expr, unsigned: DataType) -> Expr:
    return x.cast(unsigned) if x.dtype.is_integer() else op.BitCast(x, to=unsigned)


def _right(x: Expr, count: int) -> Expr:
    return op.BitShift(x, count, direction="RIGHT")


def _rotated(x: Expr, count: int) -> Expr:
    return op.BitwiseOr(op.BitShift(x, count, direction="LEFT"), _right(x, 32 - count))
