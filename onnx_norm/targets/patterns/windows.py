"""Patterns in the geometry of pools, convolutions, pads, slices and resizes."""

from __future__ import annotations

import numpy as np

from onnx_norm.targets.patterns.registry import Pattern, PatternSite, pattern

# A size times a multiple of 1 over this is exact in float.
_FINEST_SCALE = 64


@pattern(Pattern.COUNTED_CEIL_MODE, "AveragePool", "without ceil_mode if it counts its padding")
def _counted_ceil_mode(site: PatternSite) -> bool:
    return all(site.node.attributes.get_int(name, 0) for name in ("ceil_mode", "count_include_pad"))


def _is_dilated(site: PatternSite) -> bool:
    return any(step > 1 for step in site.node.attributes.get_ints("dilations", ()))


@pattern(
    Pattern.DILATED_CEIL_MODE, "AveragePool LpPool MaxPool", "without ceil_mode if it is dilated"
)
def _dilated_ceil_mode(site: PatternSite) -> bool:
    return _is_dilated(site) and bool(site.node.attributes.get_int("ceil_mode", 0))


@pattern(
    Pattern.DROPPED_WINDOW,
    "AveragePool LpPool MaxPool",
    "without ceil_mode if that is beside auto_pad, or may start a window in the padding",
)
def _dropped_window(site: PatternSite) -> bool:
    """ONNX drops such a window, and follows `ceil_mode` with VALID but not with SAME."""
    attributes = site.node.attributes
    if not attributes.get_int("ceil_mode", 0):
        return False
    if attributes.get_string("auto_pad", "NOTSET") != "NOTSET":
        return True
    kernel, sizes = attributes.get_ints("kernel_shape", ()), site.dims(0)[2:]
    pads = attributes.get_ints("pads") or [0] * 2 * len(kernel)
    strides, sizes = (
        attributes.get_ints("strides") or [1] * len(kernel),
        sizes or [None] * len(kernel),
    )
    ways = zip(sizes, kernel, strides, pads, pads[len(kernel) :], strict=False)
    for size, taps, stride, before, after in ways:
        overhang = stride - 1 if size is None else -(before + size + after - taps) % stride
        if after + overhang >= taps:
            return True
    return False


@pattern(
    Pattern.PADS_PAST_KERNEL,
    "AveragePool LpPool MaxPool",
    "with pads that are narrower than its kernel",
)
def _pads_past_kernel(site: PatternSite) -> bool:
    kernel = site.node.attributes.get_ints("kernel_shape", ())
    return any(pad >= taps for pad, taps in zip(_pads(site), [*kernel, *kernel], strict=False))


@pattern(
    Pattern.DILATED_SAME_PADDING,
    "AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv",
    "with explicit pads if it is dilated",
)
def _dilated_same_padding(site: PatternSite) -> bool:
    return _is_dilated(site) and site.node.attributes.get_string("auto_pad", "").startswith("SAME")


@pattern(
    Pattern.MERGING_GROUPS,
    "ConvTranspose",
    "with one group, or one input or several outputs in each",
)
def _merging_groups(site: PatternSite) -> bool:
    groups, dims = site.node.attributes.get_int("group", 1), site.dims(1)
    return groups != 1 and dims[:1] != [groups] and dims[1:2] in ([], [1], [None])


def _pads(site: PatternSite) -> list[int]:
    array = site.constant(1)
    return list(site.node.attributes.get_ints("pads", ())) if array is None else array.tolist()


@pattern(Pattern.NEGATIVE_PADS, "Pad", "with pads that are not negative")
def _negative_pads(site: PatternSite) -> bool:
    return any(amount < 0 for amount in _pads(site))


@pattern(Pattern.WIDE_PADS, "Pad", "with pads that are narrower than their axis")
def _wide_pads(site: PatternSite) -> bool:
    """More than one reflection, or one wrap, of a static axis."""
    mode, dims, pads = site.node.attributes.get_string("mode", ""), site.dims(0), _pads(site)
    if mode not in ("reflect", "wrap") or not dims:
        return False
    axes = site.constant(3)
    sizes = dims if axes is None else [dims[axis] for axis in axes.tolist()]
    for size, low, high in zip(sizes, pads, pads[len(sizes) :], strict=False):
        if size is not None and max(low, high) > 0:
            left = size + min(low, 0) + min(high, 0)
            if max(low, high) > (left - 1 if mode == "reflect" else left):
                return True
    return False


@pattern(Pattern.RESIZED_CHANNELS, "Resize", "along spatial axes")
def _resized_channels(site: PatternSite) -> bool:
    """Interpolation along the batch or the channels, or of a vector."""
    if site.node.attributes.get_string("mode", "nearest") == "nearest":
        return False
    before, after = site.dims(0), site.facts.dims(site.node.outputs[0]) or []
    if len(before) not in (2, 3, 4, 5):
        return bool(before)
    outer = range(0 if len(before) < 4 else 2)
    scales = site.constant(2 if len(site.node.inputs) > 2 else 1)
    if scales is not None and scales.size == len(before) and "axes" not in site.node.attributes:
        return any(scales[axis] != 1 for axis in outer)
    pairs = [(before[axis], after[axis]) for axis in outer if axis < len(after)]
    return any(old != new and None not in (old, new) for old, new in pairs)


@pattern(Pattern.NEAR_TIES, "Resize", "if no element lies halfway between two that it may copy")
def _near_ties(site: PatternSite) -> bool:
    """The last bit of a place then decides. No centre of a pixel ties if the scales are whole."""
    attributes = site.node.attributes
    transformation = attributes.get_string("coordinate_transformation_mode", "half_pixel")
    if attributes.get_string("mode", "nearest") != "nearest" or len(site.node.inputs) < 3:
        return False
    if attributes.get_string("nearest_mode", "") in ("ceil", "floor"):
        return transformation == "align_corners"
    if transformation not in ("half_pixel", "pytorch_half_pixel"):
        return True
    if (scales := site.constant(2)) is not None and scales.size:
        return bool((scales % 1).any())
    before, after = site.dims(0), site.facts.dims(site.node.outputs[0]) or [None]
    return not all(
        old and new and new % old == 0 for old, new in zip(before or [None], after, strict=False)
    )


@pattern(Pattern.UNEVEN_SCALES, "Resize", "by scales that change each size, in a clear way")
def _uneven_scales(site: PatternSite) -> bool:
    """A scale may leave a size as it is, make it 0, or bring it just short of a whole number."""
    position = 2 if len(site.node.inputs) > 2 else 1
    if site.operand(position) is None or site.dims(position) == [0]:
        return False
    if (scales := site.constant(position)) is None or not (dims := site.dims(0)):
        return True
    axes = site.node.attributes.get_ints("axes") or range(len(dims))
    for scale, size in zip(scales, (dims[axis % len(dims)] for axis in axes), strict=False):
        if size is None:  # From 1.5 on, only one element keeps its size, and any kernel copies it.
            is_uneven = 1 < scale < 1.5 or scale * _FINEST_SCALE % 1 != 0
        else:
            resized = scale * np.float32(size)
            is_uneven = int(resized) in (0, size) or resized % 1 > 1 - 1 / _FINEST_SCALE**2
        if is_uneven and scale != 1:
            return True
    return False


@pattern(Pattern.BACKWARD_SLICE, "Slice", "with steps that are positive")
def _backward_slice(site: PatternSite) -> bool:
    steps = site.constant(4)
    return site.operand(4) is not None and (steps is None or bool((steps < 0).any()))
