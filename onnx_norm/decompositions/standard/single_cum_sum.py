"""The running sum of one element is that element."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


def _has_one_element(x: Expr, axis: Expr) -> bool:
    return x.dims is not None and axis.elements is not None and x.dims[axis.elements.item()] == 1


@decomposition("CumSum", uses="Expand Shape", lifts="unit-axis", when=_has_one_element)
def single_cum_sum(x: Expr, axis: Expr, *, exclusive: int, reverse: int) -> Expr:
    return op.Expand(x.constant(0), op.Shape(x)) if exclusive else x
