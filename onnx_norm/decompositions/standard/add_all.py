"""Sum is a chain of Adds."""

from __future__ import annotations

import functools

from lowering.common.dtypes import INTEGERS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Sum", types=INTEGERS, uses="Add")
def add_all(*operands: Expr) -> Expr:
    return functools.reduce(op.Add, operands)
