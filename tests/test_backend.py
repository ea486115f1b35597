"""What the backend adds to `lower`. ONNX's own node tests run through it in test_standard.py."""

import numpy as np
import pytest

from onnx_norm import InputError, backend
from tests.support import assert_same, floats, parse

X, W, B = (floats(2, seed=seed) for seed in range(3))
DEFAULTS = """(float[2] w, float[2] x, float[2] b) => (float[2] y)
    <float[2] w = {2, 3}, float[2] b = {10, 20}> { p = Mul(x, w) y = Add(p, b) }"""


def test_a_fed_value_replaces_the_default_for_that_call():
    prepared, w, b = backend.prepare(parse(DEFAULTS)), np.float32([2, 3]), np.float32([10, 20])
    assert_same(prepared.run({"x": X, "w": W}), [X * W + b])
    assert_same(prepared.run({"x": X, "b": B}), [X * w + B])
    assert_same(prepared.run([W, X, B]), [X * W + B])
    assert_same(prepared.run([X]), [X * w + b])


def test_a_fed_value_that_decides_a_shape():
    model = parse("""(float[6] x, int64[2] shape) => (float[M, N] y)
        <int64[2] shape = {2, 3}> { y = Reshape(x, shape) }""")
    x = floats(6)
    assert_same(backend.run_model(model, {"x": x, "shape": np.int64([3, 2])}), [x.reshape(3, 2)])


@pytest.mark.parametrize(
    ("inputs", "message"), [({"x": X, "W": W}, "no input 'W'"), ([W, X], "1 or 3 inputs, not 2")]
)
def test_a_value_that_would_go_unused_is_an_error(inputs, message):
    with pytest.raises(InputError, match=message):
        backend.run_model(parse(DEFAULTS), inputs)


def test_is_compatible_takes_the_keywords_of_prepare():
    model = parse("(float[N] x) => (float[N] y) { y = Neg(x) }")
    assert backend.is_compatible(model)
    assert not backend.is_compatible(model, "CUDA")
    assert not backend.is_compatible(model, to="tosa")
    assert backend.is_compatible(model, to="tosa", dims={"N": 2})
    with pytest.raises(InputError, match="engine"):
        backend.is_compatible(model, engine="other")
