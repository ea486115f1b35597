"""|x|, for a consumer that takes all arithmetic on shapes to be positive, and drops its Abs."""

from __future__ import annotations

from lowering.common.dtypes import FLOATS, SIGNED
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "Abs", since=9, types=[*SIGNED, *FLOATS], uses="Less Sub Where", lifts="constant-operands"
)
def abs_by_choice(x: Expr) -> Expr:
    return op.Where(x < 0, 0 - x, x)
