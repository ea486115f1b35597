"""Patterns in the geometry of pools, convolutions, pads, slices and resizes."""

from __future__ import annotations

from onnx_norm.targets.patterns.registry import Pattern, PatternSite, pattern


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


@pattern(Pattern.BACKWARD_SLICE, "Slice", "with steps that are positive")
def _backward_slice(site: PatternSite) -> bool:
    steps = site.constant(4)
    return site.operand(4) is not None and (steps is None or bool((steps < 0).any()))
