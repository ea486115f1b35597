"""Flatten is a Reshape."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, Size


@decomposition(
    "Flatten", uses="Concat Gather Mul Reshape Shape Unsqueeze", when=lambda x: x.rank >= 0
)
def flatten(x: Expr, *, axis: int) -> Expr:
    return as_matrix(x, axis)


def as_matrix(x: Expr, axis: int) -> Expr:
    sizes = [x.size(number) for number in range(x.rank)]
    return x.reshape_to(_product(sizes[:axis]), _product(sizes[axis:]))


def _product(sizes: Sequence[Size]) -> Size:
    return functools.reduce(lambda a, b: a * b, sizes) if sizes else 1
