"""A negative index counts from the end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


def _has_static_depth(x: Expr, indices: Expr) -> bool:
    return x.rank > 0 and bool(indices.dims and indices.dims[-1])


def _indexing(op_type: str, when: Callable[..., bool] = lambda: True) -> Callable[..., Any]:
    uses = f"Abs Add Concat Gather Less Shape Unsqueeze Where {op_type}"
    return decomposition(op_type, since=11, uses=uses, lifts="negative-indices", when=when)


@_indexing("Gather")
@_indexing("GatherElements")
@_indexing("GatherND", _has_static_depth)
@_indexing("ScatterElements")
def positive_indices(
    x: Expr, indices: Expr, *updates: Expr, op_type: str, **attributes: Any
) -> Expr:
    if op_type == "GatherND":
        first, depth = attributes.get("batch_dims", 0), (indices.dims or [])[-1] or 0
        sizes = x.vector(*(x.size(axis) for axis in range(first, first + depth)))
    else:
        sizes = x.index(x.size(attributes.get("axis", 0)))
    # Abs changes nothing. It shows a later run that they are not negative.
    positive = op.Abs(op.Where(indices < 0, indices + sizes.cast(indices.dtype), indices))
    return op[op_type](x, positive, *updates, **attributes)
