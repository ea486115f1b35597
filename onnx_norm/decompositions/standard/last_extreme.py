"""The last of equal extremes is the first of the reversed axis."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import flipped
from onnx_norm.rewriter.expr import Expr, op

_USES = "Gather Range Shape Sub"


@decomposition("ArgMax", uses=f"ArgMax {_USES}", lifts="select_last_index")
@decomposition("ArgMin", uses=f"ArgMin {_USES}", lifts="select_last_index")
def last_extreme(
    x: Expr, *, op_type: str, axis: int, keepdims: int, select_last_index: int
) -> Expr:
    if not select_last_index:
        return op[op_type](x, axis=axis, keepdims=keepdims)
    return x.size(axis) - 1 - op[op_type](flipped(x, axis), axis=axis, keepdims=keepdims)
