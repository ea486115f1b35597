"""The distance between each row of a and each row of b."""

from __future__ import annotations

from onnx_norm.decompositions._shared import squared_distances
from onnx_norm.decompositions.registry import Uncovered, microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("CDist")
def distances(a: Expr, b: Expr, *, metric: str = "sqeuclidean") -> Expr:
    if metric not in ("euclidean", "sqeuclidean"):
        raise Uncovered(f"the metric '{metric}'")
    squares = squared_distances(a, b)
    return op.Sqrt(squares) if metric == "euclidean" else squares
