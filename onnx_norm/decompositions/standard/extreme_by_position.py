"""The greatest or the least element is the one that ArgMax or ArgMin points to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowering.common.dtypes import (
    FLOATS,
    INTEGERS,
    extremes,
)
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import has_known_axes, reduced_axes, without_axes
from onnx_norm.rewriter.expr import Expr, op


def _has_elements(x: Expr, listed: Expr | None = None, **attributes: Any) -> bool:
    return has_known_axes(x, listed, **attributes) and 0 not in (x.dims or ())


def _extreme(op_type: str, **options: Any) -> Callable[..., Any]:
    uses = f"Arg{op_type.removeprefix('Reduce')} GatherElements Pad Squeeze"
    return decomposition(op_type, since=11, uses=uses, when=_has_elements, **options)


@_extreme("ReduceMax", types=INTEGERS)
@_extreme("ReduceMin", types=INTEGERS)
@_extreme("ReduceMax", types=FLOATS, lifts="finite_only")
@_extreme("ReduceMin", types=FLOATS, lifts="finite_only")
def extreme_by_position(
    x: Expr, listed: Expr | None = None, *, op_type: str, **attributes: Any
) -> Expr:
    axes, is_max = reduced_axes(x, listed, attributes) or [], op_type == "ReduceMax"
    least, greatest = extremes(x.dtype)
    for axis in axes:
        if (x.dims or [])[axis] is None:  # It may be empty.
            pads = x.vector(*(int(number == axis) for number in range(2 * x.rank)))
            x = op.Pad(x, pads, x.constant(least if is_max else greatest))
        x = op.GatherElements(x, (op.ArgMax if is_max else op.ArgMin)(x, axis=axis), axis=axis)
    return without_axes(x, axes, attributes)
