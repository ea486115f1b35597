"""Broadcasts that a consumer gets wrong, in other forms."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.targets.patterns.shapes import BROADCASTING


@decomposition("Pow", since=8, uses="Expand Pow Shape", lifts="widening-exponent", guards=True)
def expanded_base(x: Expr, exponent: Expr) -> Expr:
    """For one that multiplies out a constant exponent, and forgets its shape."""
    return op.Pow(op.Expand(x, op.Shape(exponent)), exponent)


@decomposition(BROADCASTING, since=8, uses="Expand", lifts="stretched-input", guards=True)
def expanded_operands(*operands: Expr, op_type: str, **attributes: Any) -> Expr:
    """Each dynamic size is expanded to the static one that another operand has there."""
    static = np.broadcast_shapes(*([1 if n is None else n for n in x.dims or ()] for x in operands))

    def expanded(x: Expr) -> Expr:
        sizes = [
            static[axis] if (x.dims or [])[axis] is None else 1
            for axis in range(-max(x.rank, 0), 0)
        ]
        return op.Expand(x, x.vector(*sizes)) if any(size != 1 for size in sizes) else x

    return op[op_type](*map(expanded, operands), **attributes)


@decomposition("Expand", lifts="empty-axes", when=lambda x, shape: shape.dims == [0])
def unexpanded(x: Expr, shape: Expr) -> Expr:
    return x
