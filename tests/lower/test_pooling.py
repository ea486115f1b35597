"""Pooling, unpooling and LRN."""

import numpy as np
import pytest

from onnx_norm import RefusedError
from tests.lower.support import check, ints
from tests.support import floats

UNEVEN = {"kernel_shape": [3, 2], "strides": [2, 3], "dilations": [1, 2], "pads": [1, 0, 1, 1]}


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("count_include_pad", [0, 1])
def test_average_pool(ceil_mode, count_include_pad):
    x = floats(2, 2, 7, 5)
    attributes = {**UNEVEN, "kernel_shape": [4, 2], "count_include_pad": count_include_pad}
    check("AveragePool", x, ceil_mode=ceil_mode, **attributes)


def test_disputed_divisor_is_refused():
    attributes = {"kernel_shape": [3], "strides": [2], "dilations": [2], "ceil_mode": 1}
    with pytest.raises(RefusedError, match="disagree"):
        check("AveragePool", floats(1, 1, 6), count_include_pad=1, **attributes)


@pytest.mark.parametrize(("kernel", "stride"), [(1, 2), (4, 3), (5, 1)])
def test_one_window_or_one_tap(kernel, stride):
    x = floats(1, 2, 5).astype(np.float16)
    check("AveragePool", x, kernel_shape=[kernel], strides=[stride])


def test_empty_batch():
    check("AveragePool", floats(0, 2, 5), kernel_shape=[2], expected=[floats(0, 2, 4)])


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pools(p):
    check("LpPool", floats(2, 2, 6, 7), p=p, ceil_mode=1, **UNEVEN)
    check("GlobalLpPool", floats(2, 2, 3, 4), p=p, opset=21)


@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_are_of_the_first_greatest(storage_order):
    x = floats(2, 2, 6, 7).round().astype(np.int8)
    check("MaxPool", x, results=2, storage_order=storage_order, **UNEVEN)
    x = floats(1, 2, 3, 4, 5).round()
    check("MaxPool", x, results=2, storage_order=storage_order, kernel_shape=[2, 2, 2])


@pytest.mark.parametrize("shape", [[], [ints(1, 2, 7)]])
def test_max_unpool(shape):
    indices = np.array([[[0, 3, 3], [7, 8, 11]]])
    check("MaxUnpool", floats(1, 2, 3), indices, *shape, kernel_shape=[2], strides=[2])


def test_lrn():
    check("LRN", floats(2, 5, 3, 2), size=3, alpha=0.5, beta=0.6, bias=2.0)


def test_lrn_of_even_size_reaches_further_up():
    x = np.array([[1, 2, 3]], np.float64)
    expected = [x / (1 + np.array([5, 13, 9]))]
    check("LRN", x, size=2, alpha=2.0, beta=1.0, expected=expected)


def test_kernel_larger_than_the_input_is_refused():
    with pytest.raises(RefusedError, match="larger"):
        check("AveragePool", floats(1, 1, 2), kernel_shape=[3], strides=[2])


@pytest.mark.parametrize("shape", [(4, 4), (4, 9), (3, 4)])
def test_indices_of_a_lone_window_that_leaves_elements_over(shape):
    check("MaxPool", floats(2, 2, *shape), results=2, kernel_shape=[3, 3], strides=[2, 2])
