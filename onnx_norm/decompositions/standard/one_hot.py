"""A OneHot of 0 and 1 chooses between the two values."""

from __future__ import annotations

from lowering.common.dtypes import INT64, STANDARD
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "OneHot",
    types=STANDARD,
    uses="Gather OneHot",
    when=lambda indices, depth, values: values.dtype != INT64,
)
def one_hot(indices: Expr, depth: Expr, values: Expr, **axis: int) -> Expr:
    chosen = op.OneHot(
        indices.cast(INT64), depth.cast(INT64), values.constant([0, 1], INT64), **axis
    )
    return op.Gather(values, chosen)
