"""Reductions, which vectorize or are written out."""

import numpy as np
import pytest

from tests.codegen.support import model_of, native
from tests.support import floats, name_of, quick_share

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf]


@pytest.mark.parametrize("dtype", quick_share([np.float32, np.float64, np.float16], 3))
@pytest.mark.parametrize("shape", ["A, B", "37, 131", "37, 3"])
def test_the_greatest_and_the_least_keep_nan(shape, dtype):
    graph = f"""({name_of(dtype)}[{shape}] x) => (a, b, c, d) {{
        a = ReduceMax(x, rows) b = ReduceMin(x, rows) c = ReduceMax(x, last) d = ReduceMin(x, last) }}"""
    run = native(model_of(graph, rows=[0], last=[1]))
    shapes = {"A, B": [(37, 131), (37, 1), (37, 0)], "37, 131": [(37, 131)], "37, 3": [(37, 3)]}
    for each in shapes[shape]:
        x = floats(*each).astype(dtype)
        x[10], x[11], x[12] = -abs(x[10]), np.inf, -np.inf
        x[:4, :1], x[4:8, -1:] = np.c_[SPECIAL], np.c_[SPECIAL]
        expected = [
            reduce(x, axis, keepdims=True, initial=initial)
            for axis in (0, 1)
            for reduce, initial in ((np.max, -np.inf), (np.min, np.inf))
        ]
        for got, want in zip(run(x), expected, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_zero_is_greater_than_negative_zero():
    graph = "(float[2, 40] x) => (a, b) { a = ReduceMax(x, last) b = ReduceMin(x, last) }"
    x = np.float32([[0] + [-0.0] * 39, [-0.0] + [0] * 39])
    greatest, least = native(model_of(graph, last=[1]))(x)
    assert not np.signbit(greatest).any() and np.signbit(least).all()


@pytest.mark.parametrize("length", [0, 1, 131])
def test_any_and_all_of_bools(length):
    graph = "(bool[4, N] x) => (a, b) { a = ReduceMax(x, last) b = ReduceMin(x, last) }"
    x = np.zeros((4, length), bool)
    x[1], x[2, -1:], x[3, :-1] = True, True, True
    expected = x.any(1, keepdims=True), x.all(1, keepdims=True)
    for got, want in zip(native(model_of(graph, last=[1]))(x), expected, strict=True):
        np.testing.assert_array_equal(got.view(np.uint8), want.view(np.uint8), strict=True)
