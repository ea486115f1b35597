"""Transposed and deformable convolution, and Col2Im."""

import numpy as np
import pytest

from tests.lower.support import Stored, check, ints
from tests.support import floats


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((16,), {"strides": [8], "pads": [4, 4]}),
        ((3,), {"dilations": [2], "group": 2}),
        ((4, 2), {"strides": [2, 2], "group": 2, "output_padding": [1, 1], "pads": [1, 0, 0, 2]}),
        ((3, 2), {"strides": [2, 3], "dilations": [1, 2], "group": 4, "pads": [1, 0, 2, 1]}),
        ((3, 1), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((3, 4), {"strides": [2, 1], "auto_pad": "SAME_LOWER"}),
        ((4, 4), {"strides": [2, 2], "output_shape": [9, 7]}),
        ((2, 2, 1), {"strides": [2, 1, 1]}),
    ],
)
def test_conv_transpose(kernel, attributes):
    x, weights = floats(2, 4, *(4, 3, 2)[: len(kernel)]), floats(4, 3, *kernel, seed=1)
    bias = floats(3 * attributes.get("group", 1))
    check("ConvTranspose", x, Stored(weights), bias, tolerance=1e-4, **attributes)


def test_conv_transpose_of_an_empty_batch():
    x, expected = floats(0, 2, 3), [floats(0, 1, 7)]
    check("ConvTranspose", x, floats(2, 1, 3), strides=[2], expected=expected)


def test_infinity_reaches_only_its_own_block():
    x = np.array([[[1, np.inf, 2]]], np.float16)
    check("ConvTranspose", x, np.ones((1, 1, 3), np.float16), strides=[2])


@pytest.mark.parametrize("operand", [ints, lambda *numbers: np.array(numbers)])
def test_col2im(operand):
    steps = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    check("Col2Im", floats(2, 12, 9), operand(5, 4), operand(3, 2), **steps)


@pytest.mark.parametrize(("dtype", "expected"), [(np.uint8, [1, 3, 2]), (bool, [1, 1, 1])])
def test_col2im_types(dtype, expected):
    columns = np.array([[[1, 1], [2, 2]]]).astype(dtype)
    check("Col2Im", columns, ints(1, 3), ints(1, 2), expected=[np.array([[[expected]]], dtype)])


def test_deform_conv():
    operands = floats(2, 4, 5, 4), floats(6, 2, 2, 3), floats(2, 24, 3, 3), floats(6)
    steps = {"strides": [2, 1], "pads": [1, 0, 0, 1], "group": 2, "offset_group": 2}
    check("DeformConv", *operands, floats(2, 12, 3, 3), tolerance=1e-4, **steps)


def test_deform_conv_in_three_dimensions():
    x, offset = floats(1, 1, 3, 2, 4), np.zeros((1, 3, 3, 2, 4), np.float32)
    offset[:, 0] = 1
    expected = [np.concatenate([x[:, :, 1:], 0 * x[:, :, :1]], 2)]
    check("DeformConv", x, np.ones((1,) * 5, np.float32), offset, expected=expected)


def test_lone_window_that_leaves_elements_over():
    check("Conv", floats(2, 2, 4), floats(4, 1, 3), group=2, strides=[2])
    check("Conv", floats(1, 1, 4, 4, 4, 4), floats(2, 1, 3, 3, 3, 3), strides=[2] * 4)
