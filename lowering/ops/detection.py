"""Operators on boxes: choosing among them, and pooling within them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from lowering.common.dtypes import BOOL, INT64
from lowering.common.errors import Unsupported
from lowering.common.formulas import boxes as geometry
from lowering.core import sizes
from lowering.core.builder import Iteration
from lowering.core.registry import rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor, stack
from lowering.ops import taps
from lowering.ops.indexing import true_positions

# The low and the high ends of boxes along one axis.
_Span = tuple[Tensor, Tensor]


@rule("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    builder, (batches, classes, count) = scores.builder, scores.shape
    boxes = boxes.reshape([batches, count, 4])
    most = 0 if max_output_boxes_per_class is None else max_output_boxes_per_class.item()
    limit = sizes.clamp(most, 0, count)
    if 0 in (batches, classes, limit):
        return builder.constant(0, INT64).broadcast([0, 3])
    overlap = scores.lift(0) if iou_threshold is None else iou_threshold.reshape([])
    ((overlap >= 0) & (overlap <= 1)).require("iou_threshold is not between 0 and 1")
    rows = scores.reshape([batches * classes, count])

    def one_class(row: Dim, _: Sequence[Tensor]) -> Iteration:
        own = rows.at(0, row)
        eligible = own.eq(own) if score_threshold is None else own > score_threshold.reshape([])
        image = boxes.at(0, row // sizes.maximum(classes, 1))
        spans = geometry.spans([image.at(1, entry) for entry in range(4)], center_point_box)
        return Iteration([], [_greedy_picks(spans, own, eligible, overlap, limit)])

    [picks] = builder.loop(batches * classes, [], one_class)
    picks = picks.reshape([picks.size])
    found = true_positions(picks >= 0)
    row, per_batch = found / sizes.maximum(limit, 1), sizes.maximum(classes, 1)
    return stack([row / per_batch, row.apply("rem", per_batch), picks.take(0, found)], 1)


def _greedy_picks(
    spans: Sequence[_Span], scores: Tensor, eligible: Tensor, overlap: Tensor, limit: Dim
) -> Tensor:
    """Returns the chosen boxes, best first, filled up to `limit` with -1."""
    builder, index = scores.builder, scores.positions(0)
    areas = geometry.area(spans)
    for each in (*itertools.chain(*spans), areas):
        builder.commit(each)

    def pick(iteration: Dim, carried: Sequence[Tensor]) -> Iteration:
        alive, picks = carried
        is_best = alive & scores.eq(alive.where(scores, -math.inf).max())
        best = is_best.where(index, scores.shape[0] - 1).min(keepdims=True)
        chosen = [(low.take(0, best), high.take(0, best)) for low, high in spans]
        is_covered = geometry.overlap(spans, chosen, areas + areas.take(0, best)) > overlap
        alive = alive & ~is_covered & index.ne(best)
        builder.commit(alive)
        return Iteration(
            [alive, picks.scatter([best.lift(iteration)], best)], loop_condition=alive.max()
        )

    unfilled = index.lift(-1).broadcast([limit])
    return builder.loop(limit, [eligible, unfilled], pick, eligible.max())[1]


def _checked_images(x: Tensor, numbers: Tensor) -> Tensor:
    if x.rank != 4:
        raise Unsupported("the input does not have rank 4")
    x.builder.require(sizes.less(0, x.shape[2] * x.shape[3]), "the images are empty")
    ((numbers >= 0) & (numbers < x.shape[0])).require("a batch index is out of range")
    return numbers


@rule("RoiAlign", widen=True)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    is_shifted = {"half_pixel": True, "output_half_pixel": False}.get(
        coordinate_transformation_mode
    )
    if mode not in ("avg", "max") or is_shifted is None:
        raise Unsupported("the mode or the transformation is not one that ONNX defines")
    builder, count = x.builder, rois.shape[0]
    images = _checked_images(x, batch_indices.reshape([count]))
    if 0 in (count, x.shape[1]):
        return x.lift(0).broadcast([count, x.shape[1], output_height, output_width])
    corners = rois.reshape([count, 4]) * spatial_scale - (0.5 if is_shifted else 0)
    builder.commit(corners)

    def bin_taps(start: Tensor, end: Tensor, bins: int, axis: int) -> list[taps.Tap]:
        """Samples are laid out as [C, bin row, bin column, row in bin, column in bin]."""
        size, step = (
            x.shape[1 + axis],
            (end - start if is_shifted else (end - start).maximum(1)) / bins,
        )
        samples = sampling_ratio or sizes.maximum(taps.to_index(step.ceil()).item(), 0)
        outer = builder.arange(bins).cast(x.dtype).along(axis, 5)
        inner = builder.arange(samples).cast(x.dtype).along(2 + axis, 5)
        place = geometry.sample_place(start, step, outer, inner, step.lift(samples))
        inside = (place >= -1) & (place <= size)
        near = taps.linear_taps(place.minimum(size - 1).maximum(0))
        return [taps.Tap(taps.clamped(i, size), weight, inside) for i, weight, _ in near]

    def one_box(box: Dim, _: Sequence[Tensor]) -> Iteration:
        left, top, right, bottom = (corners.at(0, box).at(0, i) for i in range(4))
        image = x.at(0, images.at(0, box).item()).unsqueeze([3, 4])
        near = {
            1: bin_taps(top, bottom, output_height, 1),
            2: bin_taps(left, right, output_width, 2),
        }
        terms = taps.weighted_neighbours(image, near)
        # The greatest is taken among the weighted corners, as in ONNX's tests and ONNX Runtime.
        samples = functools.reduce(Tensor.maximum if mode == "max" else Tensor.__add__, terms)
        taken = sizes.product(samples.shape[3:])
        if mode == "avg":
            return Iteration([], [samples.sum([3, 4]) / sizes.maximum(taken, 1)])
        has_samples = builder.constant(sizes.less(0, taken), BOOL)
        return Iteration([], [has_samples.where(samples.max([3, 4]), 0)])

    return builder.loop(count, [], one_box)[0]


@rule("MaxRoiPool", widen=True)
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Tensor:
    # Everything is laid out as [box, C, bin row, bin column, row in bin, column in bin].
    rois = rois.reshape([rois.shape[0], 1, 1, 1, 1, 1, 5])
    places = {0: _checked_images(x, taps.to_index(rois.at(-1, 0)))}
    is_empty = x.builder.constant(False, BOOL)
    for axis, bins in zip((2, 3), pooled_shape, strict=True):
        first, last = (taps.round_away(rois.at(-1, i - axis) * spatial_scale) for i in (4, 6))
        step = (last - first + 1).maximum(1) / bins
        number = x.builder.arange(bins).cast(x.dtype).along(axis, 6)
        start, end = (
            taps.clamped(taps.to_index(edge + first), x.shape[axis] + 1)
            for edge in ((number * step).floor(), ((number + 1) * step).ceil())
        )
        is_empty = is_empty | (end <= start)
        # Bins smaller than the largest read their last element again.
        within = x.builder.arange(sizes.maximum((end - start).max().item(), 1)).along(axis + 2, 6)
        places[axis] = (start + within).minimum(end - 1).maximum(0)
    greatest = x.unsqueeze([4, 5]).gather(places).max([4, 5])
    return is_empty.squeeze([4, 5]).where(0, greatest)
