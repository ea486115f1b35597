"""Pad."""

from __future__ import annotations

from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.registry import Sizes, rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Operand, Tensor
from lowering.ops.axes import spread


@rule("Pad", since=11)
def pad(
    x: Tensor, pads: Sizes, fill: Tensor | None = None, axes: Sizes | None = None, *, mode: str
) -> Tensor:
    axes = range(x.rank) if axes is None else axes
    if len(pads) != 2 * len(axes):
        raise Unsupported("there are not two pads for each axis")
    halves = pads[: len(axes)], pads[len(axes) :]
    before, after = (spread(x.builder, axes, half, [0] * x.rank) for half in halves)
    return _padded(x, before, after, mode, 0 if fill is None else fill.reshape([]))


@rule("Pad", since=2)
def pad_by_attributes(x: Tensor, *, pads: list[int], mode: str, value: float) -> Tensor:
    return pad(x, pads, x.lift(value), mode=mode)


def _padded(x: Tensor, before: list[Dim], after: list[Dim], mode: str, fill: Operand) -> Tensor:
    """A negative amount crops. With a constant, it may also crop what the other side added."""
    added = [[sizes.maximum(amount, 0) for amount in side] for side in (before, after)]
    if mode == "constant":
        return _cropped(x.pad(added[0], added[1], fill), before, after)
    x = _cropped(x, before, after)
    for axis, (low, high) in enumerate(zip(*added, strict=True)):
        if (low, high) != (0, 0):
            size = x.shape[axis]
            x.builder.require(
                sizes.either(sizes.less(0, size), sizes.equal(low + high, 0)),
                "an empty axis has no edge",
            )
            x = x.take(axis, _source(x.builder.arange(low + size + high) - low, size, mode))
    return x


def _cropped(x: Tensor, before: list[Dim], after: list[Dim]) -> Tensor:
    for axis, (low, high) in enumerate(zip(before, after, strict=True)):
        left = x.shape[axis] + sizes.minimum(low, 0) + sizes.minimum(high, 0)
        x.builder.require(sizes.less(-1, left), "the pads remove more than there is")
        x = x.slice(axis, sizes.maximum(-low, 0), sizes.maximum(left, 0))
    return x


def _source(position: Tensor, size: Dim, mode: str) -> Tensor:
    """Returns where to read for a position that may be outside an axis of this size."""
    if mode == "edge":
        return position.maximum(0).minimum(size - 1)
    if mode not in ("reflect", "wrap"):
        raise Unsupported(f"'{mode}' is not a mode that ONNX defines")
    period = sizes.maximum(size if mode == "wrap" else 2 * (size - 1), 1)
    within = (position.apply("rem", period) + period).apply("rem", period)
    return within if mode == "wrap" else within.minimum(period - within)
