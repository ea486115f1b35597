"""Matrix products, convolution and pooling."""

import numpy as np
import pytest

from onnx_norm import RefusedError
from tests.lower.support import Stored, check
from tests.support import assert_same, edges, floats, parse, run_jit, run_ort, values


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 5, 4, 3), (3, 2)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((4, 3), (1, 3, 2)),
        ((2, 0), (0, 3)),
        ((0, 2), (2, 3)),
    ],
)
def test_mat_mul(a, b):
    x, y = floats(*a), floats(*b, seed=1)
    check("MatMul", x, y, expected=[x @ y])


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_integer_products_wrap(dtype):
    x = edges(dtype).reshape(3, 4)
    check("MatMul", x, x.T, expected=[x @ x.T])


def test_gemm():
    check(
        "Gemm", floats(3, 2), floats(4, 3), floats(2, 1), transA=1, transB=1, alpha=0.5, beta=-2.0
    )
    check("Gemm", floats(2, 3), floats(3, 4))


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize(("group", "filters"), [(1, 3), (2, 6), (4, 4), (4, 8)])
def test_conv(rank, group, filters):
    x, weights = (
        floats(2, 4, *(7, 5, 4, 4)[:rank]),
        floats(filters, 4 // group, *(3, 2, 2, 1)[:rank]),
    )
    steps = {"strides": (2, 1, 2, 1)[:rank], "dilations": (1, 2, 1, 1)[:rank]}
    pads = [*(1, 0, 2, 0)[:rank], *(0, 1, 1, 0)[:rank]]
    check(
        "Conv", x, Stored(weights), floats(filters), group=group, pads=pads, tolerance=1e-4, **steps
    )


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding(auto_pad):
    x, steps = floats(1, 2, 6, 7), {"auto_pad": auto_pad, "strides": [2, 3]}
    check("Conv", x, floats(3, 2, 3, 2), **steps)
    check("MaxPool", x, kernel_shape=[3, 3], **steps)


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_max_pool_never_picks_padding(dtype, ceil_mode):
    x = (-abs(values(dtype, 2, 2, 6, 5)) - 1).astype(dtype)
    steps = {"strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 1, 1]}
    check("MaxPool", x, kernel_shape=[2, 2], ceil_mode=ceil_mode, **steps)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
def test_global_pools(op):
    check(op, floats(2, 3, 4, 5))


def test_attention_through_its_body():
    q, kv = floats(2, 4, 3, 8), floats(2, 2, 3, 8)
    check("Attention", q, kv, kv, floats(3, 3), is_causal=1, opset=23, tolerance=1e-4)


def test_a_pointwise_convolution_of_one_image():
    model = parse(
        "(float[1, 4, H, W] x, float[3, 4, 1, 1] w) => (float[1, 3, P, Q] y) { y = Conv<strides = [2, 1], pads = [1, 0, 0, 1]>(x, w) }"
    )
    feeds = {"x": floats(1, 4, 5, 3), "w": floats(3, 4, 1, 1)}
    assert_same(run_jit(model, **feeds), run_ort(model, **feeds))


@pytest.mark.parametrize("alpha", [np.inf, np.nan, 1e30])
def test_integer_gemm_by_a_factor_that_is_no_int64(alpha):
    x = values(np.int32, 2, 2)
    with pytest.raises(RefusedError, match="how integers are scaled"):
        check("Gemm", x, x, alpha=alpha, expected=[x])
