"""Resize, Upsample, GridSample and AffineGrid."""

import numpy as np
import pytest

from onnx_norm.runtimes.programs import ProgramError
from tests.lower.support import Stored, check, ints
from tests.support import floats

TRANSFORMATIONS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
]


def scales(*numbers):
    return np.array(numbers, np.float32)


def pixels(dtype, *shape):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize(
    ("mode", "transformation"),
    [
        *(("linear", each) for each in TRANSFORMATIONS),
        ("nearest", "align_corners"),
        ("cubic", "half_pixel"),
    ],
)
def test_transformations(mode, transformation):
    x, factors = floats(2, 1, 5, 7), Stored(scales(1, 1, 1.7, 0.6))
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    check("Resize", x, None, factors, tolerance=1e-4, **attributes)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_ties(rounding):
    x = pixels(np.int32, 20, 14, 4, 2)
    check("Resize", x, None, None, np.array([6, 3, 6, 41]), nearest_mode=rounding)


@pytest.mark.parametrize("exclude_outside", [0, 1])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias(mode, exclude_outside):
    attributes = {"mode": mode, "antialias": 1, "exclude_outside": exclude_outside, "axes": [3, 2]}
    check("Resize", floats(1, 2, 5, 11), None, scales(0.3, 1.5), tolerance=1e-4, **attributes)


@pytest.mark.parametrize("antialias", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(np.uint8, (1, 3, 13, 5)), (np.int8, (1, 13, 5, 7)), (np.int32, (1, 3, 13, 5))],
)
def test_integers(dtype, shape, antialias):
    # ONNX Runtime's antialiasing clips signed bytes at zero.
    x = (pixels(np.uint8, 1, 3, 6, 7) // 2 if antialias else pixels(int, 1, 3, 6, 7)).astype(dtype)
    check("Resize", x, None, None, ints(*shape), mode="linear", antialias=antialias)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_crop(mode):
    roi = scales(0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4)
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": mode}
    x = floats(1, 2, 5, 6)
    check("Resize", x, roi, None, ints(1, 2, 7, 4), extrapolation_value=9.0, **attributes)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy):
    attributes = {"keep_aspect_ratio_policy": policy, "axes": [2, 3], "mode": "linear"}
    check("Resize", floats(1, 1, 4, 7), None, None, ints(6, 5), **attributes)


def test_nan_stays_in_its_image_when_scales_come_at_run_time():
    x = floats(2, 2, 3, 3)
    x[1, 1] = np.nan
    check("Resize", x, None, scales(1, 1, 2, 2), mode="linear")


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_empty_batch(mode):
    x, expected = floats(0, 1, 2, 2), [floats(0, 1, 4, 4)]
    check("Resize", x, None, scales(1, 1, 2, 2), mode=mode, expected=expected)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    x = floats(1, 2, 4, 7)
    check("Resize", x, scales(1, 1, 1.7, 0.6), mode=mode, opset=10)
    check("Upsample", x, Stored(scales(1, 1, 2, 1.5)), mode=mode, opset=9)
    check("Upsample", x, scales=[1.0, 1.0, 2.5, 1.0], mode=mode, opset=7)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "align_corners"), [("nearest", 0), ("linear", 1), ("cubic", 0)])
def test_grid_sample(mode, padding_mode, align_corners):
    grid = np.random.default_rng(0).uniform(-1.7, 1.7, (2, 5, 6, 2)).astype(np.float32)
    grid[0, 0] *= 4
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    check("GridSample", floats(2, 2, 3, 4), grid, tolerance=1e-4, **attributes)


def test_grid_far_outside_reads_zeros():
    """What can be no index reads the low edge, as in ONNX Runtime."""
    grid = np.array([[[1e12], [-1e6], [0], [np.inf], [-1e30]]], np.float32)
    x, expected = np.array([[[2, 5]]], np.uint8), [np.array([[[0, 0, 3, 1, 1]]], np.uint8)]
    check("GridSample", x, grid, expected=expected)


@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(align_corners):
    check("AffineGrid", floats(2, 2, 3), ints(2, 1, 1, 4), align_corners=align_corners)
    check("AffineGrid", floats(1, 3, 4), np.array([1, 1, 2, 3, 4]), align_corners=align_corners)


def test_types_that_onnx_runtime_lacks():
    x = pixels(np.int16, 1, 2, 4, 5)
    check("Resize", x, None, Stored(scales(1, 1, 2, 2)), mode="linear")
    check("Resize", x.astype(np.float64), None, None, ints(1, 2, 7, 3), mode="linear")
    mask = np.array([True, False])
    check("Resize", mask, None, scales(2), expected=[mask.repeat(2)])


def test_infinite_scale():
    with pytest.raises(ProgramError, match="too large"):
        check("Resize", x := floats(2), None, np.float32([np.inf]), expected=[x])
