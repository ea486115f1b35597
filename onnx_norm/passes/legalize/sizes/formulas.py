"""The sizes that guards compute, marked so that `Sizes` knows what they stand for."""

from __future__ import annotations

from onnx_norm.analysis.symbolic import GUARD_SIZE
from onnx_norm.rewriter.expr import Expr, Size, op


def broadcast_size(a: Size, b: Size) -> Size:
    if isinstance(a, int):
        return b if a == 1 else a
    return _marked(op.Where(a.eq(1), a.index(b), a))


def at_least_one(size: Size) -> Size:
    return max(size, 1) if isinstance(size, int) else _marked(op.Where(size < 1, 1, size))


def _marked(size: Expr) -> Expr:
    size.builder.nodes[-1].metadata_props[GUARD_SIZE] = ""
    return size
