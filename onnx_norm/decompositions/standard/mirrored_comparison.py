"""A kernel may take `x > y` for "not less or equal", which is true of NaN. `y < x` is not."""

from __future__ import annotations

from lowering.common.dtypes import FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Greater", types=FLOATS, uses="Less", lifts="finite_only")
@decomposition("GreaterOrEqual", types=FLOATS, uses="LessOrEqual", lifts="finite_only")
def mirrored_comparison(x: Expr, y: Expr, *, op_type: str) -> Expr:
    return op[op_type.replace("Greater", "Less")](y, x)
