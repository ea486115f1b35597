"""A reduction that names its axes. Over none, it only maps each element."""

from __future__ import annotations

from typing import Any

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import has_known_axes, reduced_axes
from onnx_norm.rewriter.expr import Expr, op

_REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""


@decomposition(
    _REDUCTIONS, uses="Unsqueeze", lifts="empty-axes noop_with_empty_axes", when=has_known_axes
)
def listed_axes(x: Expr, listed: Expr | None = None, *, op_type: str, **attributes: Any) -> Expr:
    if axes := reduced_axes(x, listed, attributes):
        return op[op_type](x, axes=axes, keepdims=attributes.get("keepdims"))
    return op[op_type](x.unsqueeze(0), axes=[0], keepdims=0)
