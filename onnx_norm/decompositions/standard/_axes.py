"""The axes of a reduction, and work along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_norm.rewriter.expr import Expr, Size, op


def reduced_axes(x: Expr, listed: Expr | None, attributes: dict[str, Any]) -> list[int] | None:
    """In order, if they are constant and the rank is known."""
    axes = attributes.get("axes", ()) if listed is None else listed.elements
    if x.rank < 0 or axes is None:
        return None
    if not np.size(axes):
        return [] if attributes.get("noop_with_empty_axes") else [*range(x.rank)]
    return sorted({int(axis) % x.rank for axis in np.ravel(axes)})


def has_known_axes(x: Expr, listed: Expr | None = None, **attributes: Any) -> bool:
    return reduced_axes(x, listed, attributes) is not None


def without_axes(y: Expr, axes: Sequence[int], attributes: dict[str, Any]) -> Expr:
    """For a result that has kept them."""
    return y if attributes.get("keepdims", 1) or not axes else op.Squeeze(y, axes=list(axes))


def along(x: Expr, axis: int, rank: int) -> Expr:
    """Shaped to broadcast with its first axis at `axis` of a tensor of this rank."""
    missing = rank - axis % rank - x.rank
    return x.unsqueeze(*range(x.rank, x.rank + missing)) if missing > 0 else x


def flipped(x: Expr, axis: int) -> Expr:
    size = x.index(x.size(axis))
    return op.Gather(x, size - 1 - x.arange(size), axis=axis)


def larger(a: Size, b: int) -> Size:
    return max(a, b) if isinstance(a, int) else op.Max(a, b)
