"""A stray float in a float16 model, and floats that are meant."""

import numpy as np
import pytest

from tests.floats.support import computed_in
from tests.support import assert_same, normalized, parse, run_reference

WEIGHT = "float16[2, 2] w = {15360, 0, 0, 15360}"  # The identity.


def test_a_norm_in_float_is_not_narrowed_when_its_last_cast_is_missing():
    model = parse(
        f"""(float16[1, 2] x) => (float16[1, 2] y) <{WEIGHT}, float16[1] eps = {{1}}> {{
        wide = Cast<to = 1>(x) s = Mul(wide, wide) m = ReduceMean(s) e = Add(m, eps) r = Sqrt(e)
        n = Div(x, r) y = MatMul(n, w) }}"""
    )
    result = normalized(model).model
    assert computed_in(result, "Add", "Div", "MatMul") == ["float", "float", "float16"]
    assert_same(run_reference(result, x=np.float16([[3000, -3000]])), [np.float16([[1, -1]])])


def test_a_product_of_two_stray_floats():
    model = parse(
        """(float16[2, 2] x, int64[2] p) => (float16[2, 2] z) {
        stale = Cast<to = 1>(p) q = Mul(x, stale) k = Transpose(q) y = MatMul(q, k) z = Relu(y) }"""
    )
    result, x = normalized(model).model, np.float16([[1, 2], [3, 4]])
    assert computed_in(result, "MatMul") == ["float16"]
    assert_same(run_reference(result, x=x, p=np.int64([1, 2])), [np.float16([[17, 35], [35, 73]])])


@pytest.mark.parametrize(
    "graph",
    [
        f"(float[1, 2] x) => (float16[1, 2] z) <{WEIGHT}> {{ y = MatMul(x, w) z = Tanh(y) }}",
        f"(float16[1, 2] x) => (float[1, 2] z) <{WEIGHT}> {{ a = Cast<to = 1>(x) y = MatMul(a, w) z = Tanh(y) }}",
        f"(float16[1, 2] x) => (float16[1, 2] z) <{WEIGHT}, float[1, 2] y> {{ a = Cast<to = 1>(x) y = MatMul(a, w) z = Cast<to = 10>(y) }}",
        f"(float16[1, 2] x) => (float16[1, 2] z) <{WEIGHT}> {{ a = Cast<to = 1>(x) b = Cast<to = 1>(w) y = MatMul(a, b) z = Cast<to = 10>(y) }}",
    ],
    ids=["float input", "float output", "annotated", "valid"],
)
def test_a_product_that_is_meant_in_float(graph):
    assert computed_in(normalized(parse(graph)).model, "MatMul") == ["float"]
