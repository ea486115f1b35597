"""A variadic operator, two operands at a time."""

from __future__ import annotations

import functools

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Max Min Sum", lifts="many-operands")
def pairwise(*operands: Expr, op_type: str) -> Expr:
    return functools.reduce(op[op_type], operands)
