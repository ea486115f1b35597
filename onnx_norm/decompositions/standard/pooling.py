"""Pools, global and over sliding windows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from lowering.common.dtypes import FLOATS, INT8, INT64, UINT8, WIDE_FLOATS, extremes
from lowering.common.formulas.windows import span, split_padding
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard._axes import along, larger, size_product
from onnx_norm.decompositions.standard._taps import int32, is_indexable, positions
from onnx_norm.decompositions.standard._windows import Sliding, listed_size, slidings, spatial_sizes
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


def _ways(x: Expr, attributes: dict[str, Any]) -> list[Sliding]:
    return slidings(spatial_sizes(x), attributes["kernel_shape"], attributes)


def _rounds_up(attributes: dict[str, Any]) -> bool:
    is_same = attributes.get("auto_pad", "").startswith("SAME")
    return bool(attributes.get("ceil_mode")) and not is_same


def _static_ways(x: Expr, attributes: dict[str, Any]) -> list[Sliding | None]:
    """Returns None for a dynamic axis. Unlike `_ways`, it inserts no node."""
    sizes = (x.dims or [])[2:]
    ways = slidings([size or 1 for size in sizes], attributes["kernel_shape"], attributes)
    return [None if size is None else way for size, way in zip(sizes, ways, strict=True)]


def _is_agreed(x: Expr, **attributes: Any) -> bool:
    """ONNX and ONNX Runtime differ on what counts in a dilated window past the padding."""
    if x.rank <= 2 or not (_rounds_up(attributes) and attributes.get("count_include_pad")):
        return x.rank > 2
    strides, dilations = attributes.get("strides", ()), attributes.get("dilations", ())
    return all(
        dilation == 1 or stride == 1 or (way and way.windows(rounds_up=True) == way.windows())
        for way, stride, dilation in zip(
            _static_ways(x, attributes), strides, dilations, strict=False
        )
    )


_pool = functools.partial(decomposition, since=11, when=_is_agreed)
_ORDERED = [*FLOATS, INT8, UINT8]


@_pool("MaxPool", types=_ORDERED, uses=f"{_WINDOW_USES} ReduceMax")
@_pool("AveragePool", types=WIDE_FLOATS, uses=f"{_WINDOW_USES} ReduceSum", grade=Grade.ROUNDING)
@_pool(
    "LpPool", types=WIDE_FLOATS, uses=f"{_WINDOW_USES} Abs Pow ReduceSum Sqrt", grade=Grade.ROUNDING
)
def pool(x: Expr, *, op_type: str, **attributes: Any) -> Expr:
    """Pools one axis at a time: gathers each window's elements, and reduces them.

    It takes about 20 nodes an axis, and memory for the input times the kernel along one axis.
    """
    rank, p, is_max = x.rank, attributes.get("p", 2), op_type == "MaxPool"
    y = lp_terms(x, p) if op_type == "LpPool" else x
    for axis, way in enumerate(_ways(x, attributes), 2):
        places, size = _places(x, way, attributes), int32(x, way.size)
        is_inside = (places > -1) & (places < size)
        windows = op.Gather(y, is_inside.where(places, 0), axis=axis)
        nothing = extremes(x.dtype)[0] if is_max else 0
        windows = op.Where(along(is_inside, axis, rank + 1), windows, nothing)
        y = (op.ReduceMax if is_max else op.ReduceSum)(windows, axes=[axis + 1], keepdims=0)
        if op_type == "AveragePool":
            counts = is_inside
            if attributes.get("count_include_pad"):
                counts = places < size + int32(x, way.after)
            y = y / along(op.ReduceSum(counts.cast(x.dtype), axes=[1], keepdims=0), axis, rank)
    return lp_root(y, p) if op_type == "LpPool" else y


@_pool(
    "MaxPool",
    since=12,
    when=lambda x: x.rank > 2 and is_indexable(x),
    types=_ORDERED,
    uses=f"{_WINDOW_USES} ArgMax Concat GatherElements Reshape Size Slice Squeeze Transpose",
)
def max_pool_with_indices(x: Expr, *, site: Site, **attributes: Any) -> Sequence[Expr]:
    """As `pool`, and the elements' positions go along with them, which doubles the memory.

    The last axis comes first, so that the first of equal elements in row-major order wins.
    """
    order = [*range(x.rank)]
    if attributes.get("storage_order"):
        order[2:] = reversed(order[2:])
    y, found = x, positions(x, op.Size(x)).reshape_to(*map(x.size, order)).transpose(*order)
    for axis, way in reversed([*enumerate(_ways(x, attributes), 2)]):
        places, size = _places(x, way, attributes), int32(x, way.size)
        # In place of padding, a window reads its first element again.
        start = places.slice(1, 0, 1)
        first = start + (op.Max(0 - start, 0) + (way.dilation - 1)) // way.dilation * way.dilation
        places = ((places > -1) & (places < size)).where(places, op.Min(first, size - 1))
        y, found = (op.Gather(each, places, axis=axis) for each in (y, found))
        best = op.ArgMax(y, axis=axis + 1)
        y, found = (
            op.Squeeze(op.GatherElements(each, best, axis=axis + 1), axes=[axis + 1])
            for each in (y, found)
        )
    return [y, found.cast(INT64)][: len(site.node.outputs)]


def _places(x: Expr, way: Sliding, attributes: dict[str, Any]) -> Expr:
    """Returns a row for each window. Places below 0, or from the size on, are padding."""
    starts = positions(x, way.windows(rounds_up=_rounds_up(attributes))) * way.stride
    return (starts - int32(x, way.before)).unsqueeze(1) + positions(x, way.taps) * way.dilation


def _wider_pads(x: Expr, attributes: dict[str, Any]) -> list[Size] | None:
    """Returns the pads that give ceil mode's windows, if some do for every size."""
    is_plain = attributes.get("auto_pad", "NOTSET") == "NOTSET" and not _is_dilated(attributes)
    if x.rank <= 2 or not is_plain or attributes.get("count_include_pad"):
        return None
    kernel, after = attributes["kernel_shape"], []
    ways = slidings([1] * len(kernel), kernel, attributes)
    for way, static, taps in zip(ways, _static_ways(x, attributes), kernel, strict=True):
        if static:
            count = static.windows(rounds_up=_rounds_up(attributes))
            after.append(larger(span(count, way.stride, taps) - static.size - way.before, 0))
        elif (amount := way.after + (way.stride - 1) * _rounds_up(attributes)) < taps:
            after.append(amount)
        else:  # The last window may then lie in the padding.
            return None
    return [*(way.before for way in ways), *after]


_padded_pool = functools.partial(
    decomposition,
    lifts="ceil_mode dropped-window",
    when=lambda x, **attributes: _wider_pads(x, attributes) is not None,
)


@_padded_pool("AveragePool", uses="AveragePool")
@_padded_pool("LpPool", uses="LpPool")
@_padded_pool("MaxPool", uses="MaxPool")
def pool_with_more_padding(x: Expr, *, op_type: str, **attributes: Any) -> Expr:
    """Replaces `ceil_mode` with padding at the end."""
    return op[op_type](x, **attributes | {"pads": _wider_pads(x, attributes), "ceil_mode": None})


@decomposition(
    "MaxUnpool",
    since=11,
    types=FLOATS,
    uses="Abs Add Concat Expand Gather Mul Reshape ScatterND Shape Sub Unsqueeze",
    when=lambda x: x.rank > 2,
)
def max_unpool(x: Expr, indices: Expr, output_shape: Expr | None = None, **attributes: Any) -> Expr:
    """Scatters into the flattened result, in 6 nodes."""
    if output_shape is None:
        ways = _ways(x, attributes)
        spatial = (span(way.size, way.stride, way.taps) - way.before - way.after for way in ways)
        sizes = [x.size(0), x.size(1), *spatial]
    else:
        sizes = [listed_size(output_shape, axis) for axis in range(x.rank)]
    # Abs changes nothing. It shows a later run that the indices are not negative.
    flat = op.ScatterND(x.zeros(size_product(sizes)), abs(indices.reshape(-1, 1)), x.reshape(-1))
    return flat.reshape_to(*sizes)


@decomposition(
    "LRN",
    since=11,
    types=FLOATS,
    uses="Add Div Gather Mul Pad Pow Range ReduceSum Shape Unsqueeze",
    grade=Grade.ROUNDING,
    widen=True,
    when=lambda x: x.rank > 1,
)
def local_response_norm(x: Expr, *, alpha: float, beta: float, bias: float, size: int) -> Expr:
    """Gathers each channel's neighbours, in 12 nodes and `size` times the input's memory."""
    pads = [0] * 2 * x.rank
    pads[1], pads[x.rank + 1] = split_padding(size - 1, "SAME_UPPER")
    places = positions(x, x.size(1)).unsqueeze(1) + positions(x, size)
    sums = op.ReduceSum(op.Gather(op.Pad(x * x, pads=pads), places, axis=1), axes=[2], keepdims=0)
    return x / op.Pow(bias + alpha / size * sums, beta)
