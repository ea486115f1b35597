"""The first K of the whole sorted axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op, results


@decomposition(
    "TopK", since=10, uses="Concat Gather Shape Slice TopK Unsqueeze", lifts="partial-sort"
)
def top_k_by_sort(x: Expr, count: Expr, *, axis: int, **attributes: Any) -> Sequence[Expr]:
    attributes.pop("sorted", None)
    whole = results("TopK", 2, x, x.vector(x.size(axis)), axis=axis, **attributes)
    return [op.Slice(y, x.vector(0), count, axes=[axis]) for y in whole]
