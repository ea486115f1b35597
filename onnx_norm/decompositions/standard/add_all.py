"""Sum is a chain of Adds."""

from __future__ import annotations

import functools

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import INTEGERS


@decomposition("Sum", types=INTEGERS, uses="Add")
def add_all(*operands: Expr) -> Expr:
    return functools.reduce(op.Add, operands)
