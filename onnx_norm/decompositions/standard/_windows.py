"""The geometry of sliding windows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.common.formulas import windows
from onnx_norm.decompositions.standard._axes import larger
from onnx_norm.rewriter.expr import Expr, Size


class Sliding(NamedTuple):
    """A window's way along one spatial axis."""

    size: Size
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size

    @property
    def reach(self) -> Size:
        reach: Size = windows.reach(self.taps, self.dilation)
        return reach

    def windows(self, *, rounds_up: bool = False) -> Size:
        """Returns their number."""
        room = self.size + (self.before + self.after - self.reach)
        if not rounds_up:
            return room // self.stride + 1
        # No window starts in the padding at the end.
        last_start = self.size + (self.before - 1)
        return (last_start - larger(last_start - (room + (self.stride - 1)), 0)) // self.stride + 1


def spatial_sizes(x: Expr) -> list[Size]:
    return [x.size(axis) for axis in range(2, x.rank)]


def listed_size(sizes: Expr, position: int) -> Size:
    return sizes.at(0, position) if (known := sizes.elements) is None else int(known[position])


def slidings(
    sizes: Sequence[Size], kernel: Sequence[Size], attributes: Mapping[str, Any]
) -> list[Sliding]:
    count, mode, found = len(kernel), attributes.get("auto_pad", "NOTSET"), []
    strides, dilations = (attributes.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = attributes.get("pads") or [0] * 2 * count
    for axis, taps in enumerate(kernel):
        size, stride = sizes[axis], strides[axis]
        way = Sliding(size, taps, stride, dilations[axis], pads[axis], pads[count + axis])
        if mode.startswith("SAME"):
            total = larger(windows.same_padding(size, stride, way.reach), 0)
            before, after = windows.split_padding(total, mode)
            way = way._replace(before=before, after=after)
        found.append(way)
    return found


def transposed_pads(
    x: Sequence[int | None], weights: Sequence[int | None], attributes: Mapping[str, Any]
) -> list[int] | None:
    """Returns what a ConvTranspose cuts off for SAME or `output_shape`, if known and no gain."""
    mode, stated = attributes.get("auto_pad", ""), attributes.get("output_shape")
    kernel = attributes.get("kernel_shape") or weights[2:]
    if not kernel or None in kernel or not (stated or mode.startswith("SAME")):
        return None
    strides, dilations = (np.array(attributes.get(name) or 1) for name in ("strides", "dilations"))
    reach = windows.reach(np.array(kernel), dilations) + (attributes.get("output_padding") or 0)
    if stated and (not x or None in x[2:]):
        return None
    excess = np.maximum(reach - strides, 0)
    if stated:
        excess = windows.span(np.array(x[2:]), strides, reach) - stated[-len(kernel) :]
    if excess.min() < 0:
        return None
    before, after = windows.split_padding(excess, mode)
    return [*before.tolist(), *after.tolist()]
