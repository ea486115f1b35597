"""Pools, global and over sliding windows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.common.dtypes import FLOATS, INT8, INT64, UINT8, WIDE_FLOATS, extremes
from lowering.common.formulas.windows import span
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along, larger
from onnx_norm.decompositions.standard._windows import Sliding, slidings
from onnx_norm.decompositions.standard.reductions import lp_root, lp_terms
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, Size, op


@decomposition("GlobalAveragePool", types=WIDE_FLOATS, uses="ReduceMean", when=lambda x: x.rank > 2)
@decomposition("GlobalMaxPool", types=WIDE_FLOATS, uses="ReduceMax", when=lambda x: x.rank > 2)
def global_pool(x: Expr, *, op_type: str) -> Expr:
    """A global pool is a reduction over the spatial axes."""
    reduce = op.ReduceMax if op_type == "GlobalMaxPool" else op.ReduceMean
    return reduce(x, axes=[*range(2, x.rank)])


@decomposition(
    "GlobalLpPool",
    types=WIDE_FLOATS,
    uses="Abs Mul Pow ReduceSum Sqrt",
    grade=Grade.ROUNDING,
    when=lambda x: x.rank > 2,
)
def global_lp_pool(x: Expr, *, p: int) -> Expr:
    return lp_root(op.ReduceSum(lp_terms(x, p), axes=[*range(2, x.rank)]), p)


_WINDOW_USES = "Add And Div Gather Greater Less Max Min Mul Range Shape Sub Unsqueeze Where"


def _is_dilated(attributes: dict[str, Any]) -> bool:
    return any(step > 1 for step in attributes.get("dilations", ()))


def _is_agreed(x: Expr, **attributes: Any) -> bool:
    """ONNX and ONNX Runtime differ on what counts in a dilated window past the padding."""
    counts_overhang = attributes.get("ceil_mode") and attributes.get("count_include_pad")
    return x.rank > 2 and not (counts_overhang and _is_dilated(attributes))


_pool = functools.partial(decomposition, since=11, when=_is_agreed)


@_pool("MaxPool", types=[*FLOATS, INT8, UINT8], uses=f"{_WINDOW_USES} ReduceMax")
@_pool("AveragePool", types=WIDE_FLOATS, uses=f"{_WINDOW_USES} ReduceSum", grade=Grade.ROUNDING)
@_pool(
    "LpPool", types=WIDE_FLOATS, uses=f"{_WINDOW_USES} Abs Pow ReduceSum Sqrt", grade=Grade.ROUNDING
)
def pool(x: Expr, *, op_type: str, kernel_shape: Sequence[int], **attributes: Any) -> Expr:
    """Pools one axis at a time: gathers each window's elements, and reduces them."""
    rank, p, is_max = x.rank, attributes.get("p", 2), op_type == "MaxPool"
    y = lp_terms(x, p) if op_type == "LpPool" else x
    for axis, way in enumerate(slidings(x, kernel_shape, attributes), 2):
        is_same = attributes.get("auto_pad", "").startswith("SAME")
        places = _places(x, way, rounds_up=not is_same and bool(attributes.get("ceil_mode")))
        size = x.index(way.size)
        is_inside = (places > -1) & (places < size)
        windows = op.Gather(y, op.Max(op.Min(places, size - 1), 0), axis=axis)
        nothing = extremes(x.dtype)[0] if is_max else 0
        windows = op.Where(along(is_inside, axis, rank + 1), windows, nothing)
        y = (op.ReduceMax if is_max else op.ReduceSum)(windows, axes=[axis + 1], keepdims=0)
        if op_type == "AveragePool":
            counts = places < size + way.after if attributes.get("count_include_pad") else is_inside
            y = y / along(op.ReduceSum(counts.cast(x.dtype), axes=[1], keepdims=0), axis, rank)
    return lp_root(y, p) if op_type == "LpPool" else y


def _is_static(x: Expr, **attributes: Any) -> bool:
    is_static = x.rank > 2 and None not in (x.dims or [])[2:]
    is_plain = attributes.get("auto_pad", "NOTSET") == "NOTSET" and not _is_dilated(attributes)
    return is_static and is_plain and not attributes.get("count_include_pad")


@decomposition("AveragePool", uses="AveragePool", lifts="ceil_mode", when=_is_static)
@decomposition("LpPool", uses="LpPool", lifts="ceil_mode", when=_is_static)
@decomposition("MaxPool", uses="MaxPool", lifts="ceil_mode", when=_is_static)
def pool_with_more_padding(x: Expr, *, op_type: str, **attributes: Any) -> Expr:
    """Replaces `ceil_mode` with padding at the end."""
    ways, after = slidings(x, attributes["kernel_shape"], attributes), []
    for way in ways:
        count = _count(way, rounds_up=bool(attributes.get("ceil_mode")))
        after.append(larger(span(count, way.stride, way.reach) - way.size - way.before, 0))
    changed = {"pads": [*(way.before for way in ways), *after], "ceil_mode": None}
    return op[op_type](x, **attributes | changed)


def _count(way: Sliding, *, rounds_up: bool) -> Size:
    """Returns the number of windows."""
    room = way.size + way.before + way.after - way.reach
    if not rounds_up:
        return room // way.stride + 1
    # No window starts in the padding at the end.
    last_start = way.size + way.before - 1
    return (last_start - larger(last_start - (room + way.stride - 1), 0)) // way.stride + 1


def _places(x: Expr, way: Sliding, *, rounds_up: bool) -> Expr:
    """Returns a row for each window. Places below 0, or from the size on, are padding."""
    starts = x.arange(_count(way, rounds_up=rounds_up)) * way.stride - way.before
    return starts.unsqueeze(1) + x.constant(np.arange(way.taps) * way.dilation, INT64)
