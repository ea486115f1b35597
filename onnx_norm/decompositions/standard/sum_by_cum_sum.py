"""An integer sum is the last of its running sums."""

from __future__ import annotations

import functools
from typing import Any

from lowering.common.dtypes import (
    INTEGERS,
)
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import has_known_axes, reduced_axes, without_axes
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "ReduceSum", since=11, types=INTEGERS, uses="CumSum Pad Slice Squeeze", when=has_known_axes
)
def sum_by_cum_sum(x: Expr, listed: Expr | None = None, **attributes: Any) -> Expr:
    axes = reduced_axes(x, listed, attributes) or []
    return without_axes(functools.reduce(total, axes, x), axes, attributes)


def total(x: Expr, axis: int) -> Expr:
    """It keeps the axis."""
    if not (x.dims or [])[axis]:  # It may be empty.
        x = op.Pad(x, pads=[int(number == axis) for number in range(2 * x.rank)])
    return op.CumSum(x, x.index(axis), reverse=1).slice(axis, 0, 1)
