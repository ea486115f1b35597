"""Long float sums, against double. One running sum of these terms is off by 1e-4 or more."""

import numpy as np
import pytest
from onnx import helper

import onnx_norm
from onnx_norm.runtimes import programs
from tests.lower.support import ints, one_node
from tests.support import parse, run_jit

LONG = 100_003  # A prime, so that no size of block divides it.


def terms(*shape):
    """Nearly all alike, so that roundings add up. The rest expose a term that is lost or moved."""
    x = np.full(shape, 0.1, np.float32)
    x.flat[[0, x.size // 3, x.size // 2, -1]] = 3, 5, 7, 11
    return x


def weights(*shape):
    x = np.ones(shape, np.float32)
    x.flat[[0, x.size // 3, x.size // 2, -1]] = 2, 3, 4, 5
    return x


def standardized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def windows(x, *kernel):
    return np.lib.stride_tricks.sliding_window_view(x, kernel, range(2, x.ndim))


def convolved(x, w, bias=0):
    groups = x.shape[1] // w.shape[1]
    pairs = zip(np.split(windows(x, *w.shape[2:]), groups, 1), np.split(w, groups), strict=True)
    y = np.concatenate([np.einsum("ncyxij,fcij->nfyx", *pair) for pair in pairs], 1)
    return y + np.reshape(bias, (-1, 1, 1))


# The operator, its operands and attributes, and its result from the float operands as doubles.
CASES = {
    "rows": ("ReduceSum", [terms(2, LONG), ints(1)], {}, lambda x: x.sum(1, keepdims=True)),
    "columns": ("ReduceSum", [terms(2**16, 3), ints(0)], {}, lambda x: x.sum(0, keepdims=True)),
    "apart": (
        "ReduceMean",
        [terms(331, 2, 97, 3), ints(0, 2, 3)],
        {"keepdims": 0},
        lambda x: x.mean((0, 2, 3)),
    ),
    "squares": ("ReduceL2", [terms(2**17)], {"keepdims": 0}, np.linalg.norm),
    "global pool": (
        "GlobalAveragePool",
        [terms(1, 2, 300, 331)],
        {},
        lambda x: x.mean((2, 3), keepdims=True),
    ),
    "pool": (
        "AveragePool",
        [terms(1, 2, 50_002)],
        {"kernel_shape": [50_000]},
        lambda x: windows(x, 50_000).mean(-1),
    ),
    "softmax": (
        "Softmax",
        [terms(2, LONG)],
        {},
        lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
    ),
    "layer norm": (
        "LayerNormalization",
        [terms(2, LONG) + np.arange(LONG, dtype=np.float32) % 2 / 4, np.ones(LONG, np.float32)],
        {},
        lambda x, scale: standardized(x) * scale,
    ),
    "product in a loop": ("MatMul", [terms(2, 20_011), weights(20_011, 3)], {}, np.matmul),
    "product as a batch": ("MatMul", [terms(2, 2, LONG), weights(2, LONG, 3)], {}, np.matmul),
    "channels": (
        "Conv",
        [terms(1, 4002, 3, 4), weights(2, 2001, 2, 3), terms(2) * 100],
        {"group": 2},
        convolved,
    ),
    "kernel": ("Conv", [terms(1, 1, 201, 200), weights(2, 1, 200, 200)], {}, convolved),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("dialect", "engine", "dynamic"),
    [
        ("linalg", "jit", False),
        ("linalg", "jit", True),
        ("memref", "jit", False),
        ("tosa", "jit", False),
        pytest.param("linalg", "iree", False, marks=pytest.mark.iree),
    ],
)
def test_long_sum(case, dialect, engine, dynamic):
    op, operands, attributes, reference = CASES[case]
    model, feeds = one_node(op, operands, attributes, 22, 1, dynamic=dynamic)
    expected = reference(*(x.astype(float) for x in feeds.values()))
    model.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(1, [None] * expected.ndim))
    [actual] = programs.in_engine(onnx_norm.lower(model, dialect), engine)(feeds)
    assert actual.shape == expected.shape
    # A layer norm takes the mean from terms that are close to it.
    np.testing.assert_allclose(actual, expected, 2e-5, 2e-5 if case == "layer norm" else 0)


@pytest.mark.parametrize("engine", ["jit", pytest.param("iree", marks=pytest.mark.iree)])
def test_one_module_serves_every_length(engine):
    model = parse("""(float[2,n] x, float[n,3] w) => (float[2] sum, float[2,3] product)
        <int64[1] axes = {1}> { sum = ReduceSum<keepdims=0>(x, axes) product = MatMul(x, w) }""")
    program = programs.in_engine(onnx_norm.lower(model, "linalg"), engine)
    for n in (0, 1, 1024, 1025, 4096, 4097, 5120, 65_537):
        x = np.arange(2 * n, dtype=np.float32).reshape(2, n) % 7  # Their sums are exact.
        w = np.arange(3 * n, dtype=np.float32).reshape(n, 3) % 5
        total, product = program({"x": x, "w": w})
        np.testing.assert_array_equal(total, x.sum(1))
        np.testing.assert_array_equal(product, x @ w)


def test_a_sum_grows_past_2_to_the_24():
    model = parse("""(float[1] x) => (float y) <int64[2] shape = {4096, 8192}>
        { ones = Expand(x, shape) y = ReduceMean<keepdims=0>(ones) }""")
    assert run_jit(model, x=np.ones(1, np.float32)) == [1]


def test_short_sums_and_sums_of_integers_are_one_op():
    model = parse("""(float[4,1024] x, int32[9999] i, float[2,4096] a, float[4096,2] b)
        => (float[4,1] y, int32[1] j, float[2,2] c) <int64[1] axes = {1}>
        { y = ReduceSum(x, axes) j = ReduceSum(i) c = MatMul(a, b) }""")
    text = str(onnx_norm.lower(model, "linalg").module)
    assert (text.count('"reduction"'), text.count("linalg.matmul"), text.count("scf.")) == (2, 1, 0)
