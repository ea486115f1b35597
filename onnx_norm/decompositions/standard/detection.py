"""Operators on boxes: choosing among them, and pooling within them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from lowering.common.dtypes import BOOL, FLOAT, FLOATS, INT32, INT64
from lowering.common.formulas.boxes import area, overlap, sample_place, spans
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard import _taps as taps
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, loop, op
from onnx_norm.targets.guards import mark_guarded
from onnx_norm.targets.rows import FINITE_ONLY

_MOST_BOXES = 2**31 - 1
# With a greater sampling_ratio, RoiAlign takes its samples in turn, which saves memory.
_MOST_SAMPLES_AT_ONCE = 4


@decomposition(
    "NonMaxSuppression",
    since=12,
    uses="""Add And ArgMax Concat CumSum Div Equal Expand Gather GatherElements Greater Less Loop
    Max Min Mul NonZero Not Or Pad Range ReduceMax ReduceSum Reshape Shape Slice Sub Unsqueeze
    Where""",
    when=lambda boxes, scores: boxes.rank == scores.rank == 3 and taps.is_indexable(scores),
)
def greedy_suppression(
    boxes: Expr,
    scores: Expr,
    most: Expr | None = None,
    iou_threshold: Expr | None = None,
    score_threshold: Expr | None = None,
    *,
    center_point_box: int,
) -> Expr:
    """Each iteration of a Loop picks the best box that is left in every class of every image.

    It takes about 150 nodes, and memory for a few copies of the scores. Its time grows with the
    picks of one class times the boxes that pass the score threshold.
    """
    batches, classes, count = map(scores.size, range(3))
    # A last box that is never picked keeps every tensor here from being empty.
    scores = op.Pad(scores, pads=[0, 0, 0, 0, 0, 1]).reshape_to(batches * classes, count + 1)
    boxes = op.Pad(boxes, pads=[0, 0, 0, 0, 1, 0]).reshape_to(batches * (count + 1), 4)
    limit, width = _limit(scores, most), taps.int32(scores, count + 1)
    passes = scores.eq(scores) if score_threshold is None else scores > score_threshold.reshape()
    is_last = taps.positions(scores, count + 1).eq(width - 1)
    flat = _packed((passes & (limit > 0)) | is_last)

    grid = scores.vector(batches, classes)
    image, kind = (
        op.Expand(along(taps.positions(scores, size), axis, 2), grid).reshape(-1, 1)
        for axis, size in enumerate((batches, classes))
    )
    first = (image * taps.int32(scores, classes) + kind) * width
    # All that the Loop reads comes from `numbers`, so that its sizes are seen to be equal.
    numbers = flat - first
    corners = op.Gather(boxes, numbers + image * width)
    picks = _picks(
        spans([corners.at(2, entry) for entry in range(4)], center_point_box),
        op.Gather(scores.reshape(-1), numbers + first),
        numbers < width - 1,
        numbers,
        limit,
        scores.constant(0) if iou_threshold is None else iou_threshold.reshape(),
    )
    columns = (op.Expand(each, op.Shape(picks)) for each in (image, kind))
    triples = op.Concat(*(each.reshape(-1, 1) for each in (*columns, picks)), axis=1)
    return op.Gather(triples, _true_positions(picks > -1)).cast(INT64)


def _limit(scores: Expr, most: Expr | None) -> Expr:
    if most is None or most.elements is not None:
        stated = 0 if most is None or most.elements is None else most.elements.item()
        return scores.constant(min(max(stated, 0), _MOST_BOXES), INT32)
    return op.Max(op.Min(most.reshape(), _MOST_BOXES), 0).cast(INT32)


def _true_positions(mask: Expr) -> Expr:
    return op.NonZero(mask.reshape(-1)).at(0, 0)


def _greatest(counts: Expr) -> Expr:
    """Returns 1 at least."""
    listed = op.Concat(counts.reshape(-1), counts.constant([1]), axis=0)
    return op.ReduceMax(listed, keepdims=0).cast(INT64)


def _packed(listed: Expr) -> Expr:
    """Returns each row's true places in the flattened mask. Its last is repeated to fill it."""
    counts = op.ReduceSum(listed.cast(INT32), axes=[1])
    earlier = op.Concat(counts.constant([[0]]), counts, axis=0)
    starts = op.CumSum(earlier, listed.index(0)).slice(0, 0, -1)
    slots = taps.positions(listed, _greatest(counts))
    found = _true_positions(listed).cast(INT32)
    return op.Gather(found, starts + op.Min(slots, counts - 1))


def _picks(
    boxes: Sequence[tuple[Expr, Expr]],
    scores: Expr,
    alive: Expr,
    numbers: Expr,
    limit: Expr,
    threshold: Expr,
) -> Expr:
    """Returns the `numbers` of each row's chosen boxes, best first, and filled up with -1."""
    areas = area(boxes)
    count = op.Max(op.Min(limit, taps.int32(scores, scores.size(1))), 1).cast(INT64)
    turns = taps.positions(scores, count)

    def pick(turn: Expr, alive: Expr, picks: Expr, _: Expr) -> list[Expr]:
        best = op.ArgMax(alive.where(scores, -math.inf), axis=1)
        # A score of -inf ties with the boxes that are gone.
        first = op.ArgMax(alive.cast(FLOAT), axis=1)
        is_alive = op.GatherElements(alive, best, axis=1)
        best = is_alive.where(best, first)
        of_best = functools.partial(op.GatherElements, indices=best, axis=1)
        is_found = of_best(alive)
        chosen = [(of_best(low), of_best(high)) for low, high in boxes]
        is_covered = overlap(boxes, chosen, areas + of_best(areas)) > threshold
        # The areas keep a NaN or an infinity, so the kernels need not.
        for node in scores.builder.nodes:
            if node.op_type in ("Max", "Min"):
                mark_guarded(node, [FINITE_ONLY])
        number = of_best(numbers)
        alive = alive & ~(is_covered | numbers.eq(number))
        picks = turns.eq(turn.cast(INT32)).where(is_found.where(number, -1), picks)
        return [alive, picks, op.ReduceSum(is_found.cast(FLOAT), keepdims=0) < 1]

    unfilled = op.Expand(numbers.constant(-1), scores.vector(scores.size(0), turns.size(0)))
    state = [alive, unfilled, alive.constant(False, BOOL)]
    return loop(count, state, pick, is_done=lambda *state: state[2])[1]


def _are_regions(x: Expr, rois: Expr) -> bool:
    return (x.rank, rois.rank) == (4, 2) and taps.is_indexable(x)


def _has_known_modes(x: Expr, rois: Expr, *, mode: str, **attributes: Any) -> bool:
    shift = attributes.get("coordinate_transformation_mode", "half_pixel")
    is_defined = mode in ("avg", "max") and shift in ("half_pixel", "output_half_pixel")
    return is_defined and _are_regions(x, rois)


_region_pool = functools.partial(
    decomposition, since=12, types=FLOATS, grade=Grade.ROUNDING, widen=True
)
_REGION_USES = f"{taps.TAP_USES} Ceil Div Expand Loop ReduceMax Slice"


@_region_pool("RoiAlign", uses=f"{_REGION_USES} And Not Or ReduceSum", when=_has_known_modes)
def roi_align(
    x: Expr,
    rois: Expr,
    images: Expr,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Expr:
    """Gathers the four corners of every sample, in about 150 nodes.

    Up to a `sampling_ratio` of 4, memory grows with the result times the samples of a bin.
    Otherwise a Loop takes one sample of every bin at a time, and memory grows with the result.
    """
    if rois.size(0) == 0:
        return x.zeros(0, x.size(1), output_height, output_width)
    # Places are laid out as [box, bin row, bin column, sample].
    is_shifted, bins = coordinate_transformation_mode == "half_pixel", (output_height, output_width)
    corners = (rois * spatial_scale - 0.5 if is_shifted else rois * spatial_scale).unsqueeze(1, 2)
    left, top, right, bottom = (corners.slice(3, entry, entry + 1) for entry in range(4))
    extents = [bottom - top, right - left]
    extents = extents if is_shifted else [(extent < 1).where(1, extent) for extent in extents]
    steps = [extent / number for extent, number in zip(extents, bins, strict=True)]
    samples = [x.constant(sampling_ratio, INT32)] * 2
    if not sampling_ratio:
        samples = [op.Max(taps.to_index(op.Ceil(step)), 0) for step in steps]
    pixels, total = taps.Pixels(x), samples[0] * samples[1]
    images = images.cast(INT32).unsqueeze(1, 2, 3)

    def pooled(numbers: Expr) -> Expr:
        """Pools these samples of each bin. One that a bin lacks is 0, or for a maximum its last."""
        is_taken = total > 0 if mode == "max" else numbers < total
        near = []
        for axis, sample in enumerate(_row_and_column(numbers, total, samples[1])):
            number = along(x.constant([*range(bins[axis])]), 1 + axis, 4)
            counted = (each.cast(x.dtype) for each in (sample, samples[axis]))
            place = sample_place((top, left)[axis], steps[axis], number, *counted)
            size = taps.int32(x, pixels.sizes[axis]).cast(x.dtype)
            is_inside = is_taken & ~((place < -1) | (size < place))
            place = (place < 0).where(0, (place < size - 1).where(place, size - 1))
            near.append(taps.linear_taps(is_inside.where(place, -2)))
        if mode == "avg":
            return op.ReduceSum(pixels.interpolated(images, near), axes=[3], keepdims=0)
        # The greatest is taken among the weighted corners, as in ONNX's tests and ONNX Runtime.
        greatest = functools.reduce(op.Max, pixels.weighted(images, near))
        return op.ReduceMax(greatest, axes=[3], keepdims=0)

    if 0 < sampling_ratio <= _MOST_SAMPLES_AT_ONCE:
        y = pooled(x.constant([*range(sampling_ratio**2)], INT32))
    else:
        start = x.constant(0 if mode == "avg" else -math.inf)
        start = op.Expand(start, x.vector(rois.size(0), *bins, x.size(1)))
        y = _in_turn(total, start, op.Add if mode == "avg" else op.Max, pooled)
    return taps.channels_first(y / op.Max(total, 1).cast(x.dtype) if mode == "avg" else y)


def _row_and_column(number: Expr, total: Expr, width: Expr) -> list[Expr]:
    """Returns where the sample of this number lies in its bin. Past the last, it is the last."""
    number, width = op.Max(op.Min(number, total - 1), 0), op.Max(width, 1)
    row = number // width
    return [row, number - row * width]


def _in_turn(
    totals: Expr, start: Expr, combine: Callable[[Expr, Expr], Expr], sample: Callable[[Expr], Expr]
) -> Expr:
    """Combines `sample([0])`, `sample([1])`, ... up to the greatest of the `totals`."""

    def step(number: Expr, y: Expr) -> list[Expr]:
        return [combine(y, sample(number.cast(INT32).unsqueeze(0)))]

    return loop(_greatest(totals), [start], step)[0]


@_region_pool("MaxRoiPool", uses=f"{_REGION_USES} Neg", when=_are_regions)
def max_roi_pool(x: Expr, rois: Expr, *, pooled_shape: Sequence[int], spatial_scale: float) -> Expr:
    """A Loop reads one pixel of every bin at a time. It takes 120 nodes, and a few results."""
    # Places are laid out as [box, bin row, bin column].
    pixels, rois = taps.Pixels(x), rois.unsqueeze(1)
    images = taps.to_index(rois.slice(2, 0, 1))
    corners = _round_away(rois.slice(2, 1, 5) * spatial_scale)
    starts, extents = [], []
    for axis, bins in enumerate(pooled_shape):
        first, last = (corners.slice(2, entry - axis, entry - axis + 1) for entry in (1, 3))
        step = (last < first).where(1, last - first + 1) / bins
        number = along(x.constant([*range(bins)]), 1 + axis, 3)
        start, end = (
            taps.clamped(taps.to_index(edge + first), 0, taps.int32(x, pixels.sizes[axis]))
            for edge in (op.Floor(number * step), op.Ceil((number + 1) * step))
        )
        starts.append(start)
        extents.append(op.Max(end - start, 0))
    total = extents[0] * extents[1]

    def pixel(number: Expr) -> Expr:
        """An empty bin reads the zeros outside."""
        row, column = _row_and_column(number, total, extents[1])
        return pixels.at(images, [(total > 0).where(starts[0] + row, -1), starts[1] + column])

    lowest = op.Expand(x.constant(-math.inf), x.vector(rois.size(0), *pooled_shape, x.size(1)))
    return taps.channels_first(_in_turn(total, lowest, op.Max, pixel))


def _round_away(x: Expr) -> Expr:
    """Returns the nearest whole number, with halves going away from zero."""
    low = op.Floor(abs(x))
    rounded = (abs(x) - low < 0.5).where(low, low + 1)
    return (x < 0).where(-rounded, rounded)
