"""Pad, in the forms that more consumers take."""

from __future__ import annotations

import functools

import numpy as np

from lowering.common.dtypes import INT32
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import larger
from onnx_norm.decompositions.standard._taps import clamped
from onnx_norm.rewriter.expr import Expr, Size, op


def _has_known_axes(
    x: Expr, pads: Expr, value: Expr | None = None, axes: Expr | None = None
) -> bool:
    return x.rank > 0 and (axes is None or axes.elements is not None)


_pad = functools.partial(decomposition, "Pad", since=11, when=_has_known_axes)


_SIZES = "Concat Gather Max Shape Sub Unsqueeze"


@_pad(uses="Concat Gather Pad Unsqueeze", lifts="axes")
def pad_every_axis(
    x: Expr, pads: Expr, value: Expr | None = None, axes: Expr | None = None, *, mode: str
) -> Expr:
    before, after = _amounts(x, pads, axes)
    return op.Pad(x, x.vector(*before, *after), value, mode=mode)


@_pad(
    uses=f"Add Min Pad Slice {_SIZES}",
    lifts="negative-pads run-time-pads",
    guards=True,
    fixed={"mode": "constant"},
)
def pad_then_crop(x: Expr, pads: Expr, value: Expr | None = None, axes: Expr | None = None) -> Expr:
    """Pads before it crops, since one side may crop what the other adds."""
    before, after = _amounts(x, pads, axes)
    added = [larger(amount, 0) for amount in (*before, *after)]
    y = op.Pad(x, x.vector(*added), value) if any(n != 0 for n in added) else x
    for axis, (low, high) in enumerate(zip(before, after, strict=True)):
        if (start := larger(0 - low, 0)) != 0 or larger(0 - high, 0) != 0:
            y = y.slice(axis, start, start + x.size(axis) + low + high)
    return y


@_pad(
    uses="Equal Expand Pad Shape Where", lifts="constant inexact-fill", fixed={"mode": "constant"}
)
def pad_then_fill(x: Expr, pads: Expr, value: Expr | None = None, axes: Expr | None = None) -> Expr:
    """Serves a kernel that takes its fill value through float, or only a stored one."""
    inside = op.Pad(op.Expand(x.constant(1, INT32), op.Shape(x)), pads, axes=axes)
    fill = 0 if value is None else value
    return op.Where(op.Equal(inside, 0), fill, op.Pad(x, pads, axes=axes))


def _is_empty(x: Expr, pads: Expr, value: Expr | None = None, axes: Expr | None = None) -> bool:
    return 0 in (x.dims or ()) and _has_known_axes(x, pads, value, axes)


@decomposition("Pad", since=11, uses=f"Add Expand {_SIZES}", lifts="empty-tensors", when=_is_empty)
def only_padding(
    x: Expr, pads: Expr, value: Expr | None = None, axes: Expr | None = None, *, mode: str
) -> Expr:
    """In the other modes, the result is empty too."""
    amounts = enumerate(zip(*_amounts(x, pads, axes), strict=True))
    shape = x.vector(*(x.size(axis) + low + high for axis, (low, high) in amounts))
    return op.Expand(x.constant(0) if value is None else value, shape)


def _copies_elements(
    x: Expr, pads: Expr, value: Expr | None = None, axes: Expr | None = None, *, mode: str
) -> bool:
    return mode != "constant" and _has_known_axes(x, pads, value, axes)


@_pad(uses=f"Add Min Mod Mul Range Slice {_SIZES}", when=_copies_elements)
def pad_by_gather(
    x: Expr, pads: Expr, value: Expr | None = None, axes: Expr | None = None, *, mode: str
) -> Expr:
    """A negative amount crops first."""
    y = x
    for axis, (low, high) in enumerate(zip(*_amounts(x, pads, axes), strict=True)):
        if low != 0 or high != 0:
            start = larger(0 - low, 0)
            left = x.index(x.size(axis) - start - larger(0 - high, 0))
            y = y if start == 0 else y.slice(axis, start, start + left)
            count = x.size(axis) + low + high
            y = op.Gather(y, _sources(x.arange(count), larger(low, 0), left, mode), axis=axis)
    return y


def _sources(places: Expr, first: Size, size: Expr, mode: str) -> Expr:
    """Returns where each place reads an axis of this size, which starts at the place `first`."""
    if mode == "edge":
        return op.Max(op.Min(places - first, size - 1), 0)
    period = op.Max(size if mode == "wrap" else (size - 1) * 2, 1)
    # The bounds change nothing. They keep the range in sight, should Mod be rewritten.
    shift = period - clamped(op.Mod(first, period), 0, period)
    within = op.Mod(places + shift, period)  # Consumers differ below 0.
    return within if mode == "wrap" else op.Min(within, period - within)


def _amounts(x: Expr, pads: Expr, axes: Expr | None) -> tuple[list[Size], list[Size]]:
    """Returns the padding before each axis, and that after it."""
    listed = np.arange(x.rank) if axes is None else axes.elements
    assert listed is not None
    fixed, count = pads.elements, len(listed)
    amounts: list[Size] = [
        pads.at(0, i) if fixed is None else int(fixed[i]) for i in range(2 * count)
    ]
    before: list[Size] = [0] * x.rank
    after = before.copy()
    for axis, low, high in zip(listed, amounts, amounts[count:], strict=False):
        before[axis], after[axis] = low, high
    return before, after
