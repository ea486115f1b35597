"""The sizes that Resize and Upsample give."""

from __future__ import annotations

import numpy as np

from lowering.common.dtypes import BOOL, FLOAT, FLOATS, INT32, element_type
from onnx_norm.decompositions.registry import Uncovered, all_decompositions
from onnx_norm.decompositions.standard.resampling import resize_by_taps
from onnx_norm.passes.repair.disputes.suspect import Suspect
from onnx_norm.passes.repair.shapes import has_other_consumer
from onnx_norm.rewriter.builder import NeedsOpset
from onnx_norm.rewriter.decisions import Decision
from onnx_norm.rewriter.expr import Expr, op, restated
from onnx_norm.targets.guards import guards_of, mark_guarded

_POLICY = "keep_aspect_ratio_policy"
_KEPT_SIZES = "kept-sizes"
# From this scale on, only an axis of one element keeps its size, and every consumer copies that.
_GROWING_SCALE = 1.5


def negative_axes(s: Suspect) -> Decision | None:
    axes = s.attributes.get("axes") or [0]
    if not _keeps_aspect(s) or min(axes) >= 0 or _has_stray_axis(s):
        return None
    fault = f"leaves negative axes out of {_POLICY}"
    if not (dims := s.dims(0)):
        return s.without_a_form(
            fault, "State the input's rank with --shape, or export positive axes."
        )
    return s.as_specified(fault, restated(s.node, axes=[axis % len(dims) for axis in axes]))


def ignored_region(s: Suspect) -> Decision | None:
    if not _crops(s) or (sizes := _sizes(s)) is None:
        return None
    axes, region = _axes(s), s.constant(1)
    kept = [sizes[axis][0] is not None and sizes[axis][0] == sizes[axis][1] for axis in axes]
    if region is None or region.size != 2 * len(axes):
        is_ignored = all(kept)
    else:
        is_ignored = (kept & (region.reshape(2, -1) != [[0], [1]]).any(0)).any()
    if not is_ignored:
        return None
    fault = "can ignore the region on an axis that keeps its size"
    [by_taps] = (each for each in all_decompositions() if each.formula is resize_by_taps)
    try:
        return s.as_specified(fault, by_taps.bind(s.node, s.context), by_taps.grade)
    except Uncovered:
        return s.without_a_form(fault, "Export it as a GridSample.")


def unfiltered_axes(s: Suspect) -> Decision | None:
    """PyTorch's antialiasing too leaves alone an axis that keeps its size."""
    if not s.attributes.get("antialias") or _crops(s) or (sizes := _sizes(s)) is None:
        return None
    scales = _scales(s)
    changing = {a: n for a, n in scales.items() if not sizes[a][0] or sizes[a][0] != sizes[a][1]}
    if changing == scales:
        return None

    def scaled(x: Expr, roi: Expr | None, *_: Expr | None) -> Expr:
        meant = x.constant([float(changing.get(axis, 1)) for axis in _axes(s)], FLOAT)
        return op.Resize(x, roi, meant, **s.node.attributes)

    reason = "a scale that changes no size is 1, as in ONNX Runtime's antialiasing"
    return s.as_onnx_runtime(reason, s.by(scaled))


def unchanged_sizes(s: Suspect) -> Decision | None:
    """PyTorch copies too, so its exports rely on that."""
    if _crops(s) or (sizes := _sizes(s)) is None:
        return None
    axes = _axes(s) if _keeps_aspect(s) else list(_scales(s))
    if not axes or not all(sizes[axis][0] and sizes[axis][0] == sizes[axis][1] for axis in axes):
        return None
    reason = "it keeps every size, and ONNX Runtime then copies its input, whatever the scales"
    return s.as_onnx_runtime(reason, s.by(lambda x, *_: op.Identity(x)))


def run_time_copy(s: Suspect) -> Decision | None:
    """Other consumers compute what ONNX Runtime copies. That moves elements, or spreads a NaN."""
    if not has_other_consumer(s.context) or _KEPT_SIZES in guards_of(s.node):
        return None
    if _crops(s) or not _may_keep_sizes(s):
        return None
    if not (_keeps_aspect(s) or _scales(s) or _has_run_time_scales(s)):  # Each scale is then 1.
        is_nearest = s.attributes.get("mode", "nearest") == "nearest"
        if is_nearest or element_type(s.operand(0)) not in FLOATS:
            return None
        if "nonfinite" in s.context.options.allow:
            s.context.assumed.finite.add(s.node.op_type)
            return None
    if s.context.opset < 11:
        raise NeedsOpset(11, f"the rewrite of a {s.node.op_type} needs one with sizes")

    def chosen(x: Expr, *parameters: Expr | None) -> Expr:
        y = op.Resize(x, *parameters, **s.node.attributes)
        sizes, unused = op.Shape(y), x.constant([], FLOAT) if s.context.opset < 13 else None
        # These are the modes that most consumers have a kernel for.
        plainly = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        # A scale may empty an axis, which a size may not. The choice broadcasts that 1 to 0.
        is_scaled = _has_run_time_scales(s)
        filled = op.Where(sizes.eq(0) & (op.Shape(x) > 0), 1, sizes) if is_scaled else sizes
        copy = op.Resize(x, unused, unused, filled, **plainly)
        for node in filter(None, (y.value.producer(), copy.value.producer())):
            mark_guarded(node, [_KEPT_SIZES])
        is_kept = op.ReduceMin(sizes.eq(op.Shape(x)).cast(INT32), keepdims=0)
        return op.Where(is_kept.cast(BOOL), copy, y)

    reason = "ONNX Runtime copies its input if no size changes, so that is tested at run time"
    return s.as_onnx_runtime(reason, s.by(chosen))


def rounded_sizes(s: Suspect) -> Decision | None:
    """Sizes can replace the scales only where they give the very same ones."""
    if _crops(s) or s.context.opset < 11 or not (scales := _scales(s)) or not s.is_misinferred():
        return None
    if (sizes := _sizes(s)) is None:
        return None
    for axis, scale in scales.items():
        before, after = sizes[axis]
        if not (before and after) or np.float32(after) / np.float32(before) != scale:
            return None

    def by_sizes(x: Expr, roi: Expr | None, *_: Expr | None) -> Expr:
        wanted = x.vector(*(sizes[axis][1] or x.size(axis) for axis in _axes(s)))
        no_scales = x.constant([], FLOAT) if s.context.opset < 13 else None
        return op.Resize(x, roi, no_scales, wanted, **{**s.node.attributes, _POLICY: None})

    reason = "it gets sizes, because ONNX infers others from its scales"
    return s.as_onnx_runtime(reason, s.by(by_sizes))


def _may_keep_sizes(s: Suspect) -> bool:
    if any(None not in pair and pair[0] != pair[1] for pair in _sizes(s) or ()):
        return False
    scales = _scales(s).values()
    return not _has_stray_axis(s) and all(1 < scale < _GROWING_SCALE for scale in scales)


def _has_run_time_scales(s: Suspect) -> bool:
    index = min(len(s.node.inputs) - 1, 2)
    return index > 0 and s.operand(3) is None and s.constant(index) is None


def _keeps_aspect(s: Suspect) -> bool:
    return s.attributes.get(_POLICY, "stretch") != "stretch" and s.operand(3) is not None


def _crops(s: Suspect) -> bool:
    return s.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"


def _axes(s: Suspect) -> list[int]:
    return list(s.attributes.get("axes") or range(len(s.dims(0) or ())))


def _has_stray_axis(s: Suspect) -> bool:
    """Such a node is left for the checker to refuse."""
    dims = s.dims(0)
    return dims is not None and not all(-len(dims) <= axis < len(dims) for axis in _axes(s))


def _scales(s: Suspect) -> dict[int, np.float32]:
    """Returns the constant scales other than 1, by axis."""
    scales = s.attributes.get("scales") or s.constant(min(len(s.node.inputs) - 1, 2))
    listed = np.ravel(() if scales is None else scales).astype(np.float32)
    return {axis: scale for axis, scale in zip(_axes(s), listed, strict=False) if scale != 1}


def _sizes(s: Suspect) -> list[tuple[int | None, int | None]] | None:
    """Returns each axis's size before and after."""
    before, after = s.dims(0), s.context.facts.dims(s.node.outputs[0])
    if before is None or after is None or len(before) != len(after) or _has_stray_axis(s):
        return None
    return [*zip(before, after, strict=True)]
