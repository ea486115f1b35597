"""NonMaxSuppression, RoiAlign and MaxRoiPool."""

import numpy as np
import pytest

from tests.lower.support import check, ints, scalar
from tests.support import floats

# Inside, reaching outside, without extent, inverted, and wholly outside.
BOXES = np.array(
    [[1, 1, 9, 7], [-5, 3, 20, 16], [3, 3, 3, 3], [8, 6, 2, 1], [40, 40, 50, 45]], np.float32
)
IMAGES = np.array([0, 1, 1, 0, 1])


@pytest.mark.parametrize("center_point_box", [0, 1])
@pytest.mark.parametrize(("most", "least_score"), [(4, 0.2), (2**63 - 1, None), (3, 9.0)])
def test_non_max_suppression(center_point_box, most, least_score):
    random = np.random.default_rng(0)
    boxes = random.random((2, 30, 4), np.float32)
    scores = random.random((2, 3, 30), np.float32).round(1)  # With ties.
    threshold = None if least_score is None else scalar(least_score, np.float32)
    operands = boxes, scores, ints(most), np.array([0.3], np.float32), threshold
    check("NonMaxSuppression", *operands, center_point_box=center_point_box)


def test_nothing_to_select():
    nothing = [np.zeros((0, 3), np.int64)]
    check("NonMaxSuppression", floats(1, 0, 4), floats(1, 2, 0), ints(3), expected=nothing)
    check("NonMaxSuppression", floats(1, 2, 4), floats(1, 1, 2), expected=nothing)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("opset", "sampling_ratio"), [(10, 0), (16, 0), (16, 2)])
def test_roi_align(mode, opset, sampling_ratio):
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
    x = floats(2, 2, 6, 7)
    check("RoiAlign", x, BOXES, IMAGES, opset=opset, sampling_ratio=sampling_ratio, **attributes)


def test_max_roi_pool():
    rois = np.column_stack([IMAGES, BOXES]).astype(np.float32)
    check("MaxRoiPool", floats(2, 2, 6, 7), rois, pooled_shape=[2, 3], spatial_scale=0.5, opset=21)


def test_no_boxes():
    x, expected = floats(1, 2, 4, 4), [floats(0, 2, 1, 1)]
    check("RoiAlign", x, BOXES[:0], IMAGES[:0], expected=expected)
    check("MaxRoiPool", x, floats(0, 5), pooled_shape=[1, 1], expected=expected)
