"""Slice each axis's positions, and gather the elements there."""

from __future__ import annotations

import numpy as np

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


def _has_known_axes(x: Expr, starts: Expr, ends: Expr, axes: Expr | None = None) -> bool:
    return starts.rank == 1 and starts.dims != [None] if axes is None else axes.elements is not None


@decomposition(
    "Slice", since=11, uses="Gather Range Shape Slice", lifts="backward-slice", when=_has_known_axes
)
def slice_by_gather(
    x: Expr, starts: Expr, ends: Expr, axes: Expr | None = None, steps: Expr | None = None
) -> Expr:
    listed = np.arange((starts.dims or [])[0] or 0) if axes is None else axes.elements
    assert listed is not None
    y = x
    for index, axis in enumerate(listed.tolist()):
        start, end, step = (
            None if each is None else op.Gather(each, x.vector(index))
            for each in (starts, ends, steps)
        )
        y = op.Gather(
            y, op.Slice(x.arange(x.size(axis)), start, end, starts.constant([0]), step), axis=axis
        )
    return y
