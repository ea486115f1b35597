"""Products of bytes, which are exact."""

import itertools

import numpy as np
import pytest

import onnx_norm
from tests.codegen.support import check, codes_of, model_of, native, sized
from tests.support import floats, name_of, quick_share

SIGNS = list(itertools.product([np.uint8, np.int8], repeat=2))
MKN = sized("M K N", (83, 1103, 71), (1, 5, 140), (7, 1, 1), (0, 3, 5), (3, 0, 5), (3, 5, 0))


@pytest.mark.parametrize("signs", quick_share(SIGNS, 3))
def test_inputs_with_zero_points_by_row_and_by_column(signs):
    left, right = signs
    a, b = name_of(left), name_of(right)
    graph = f"""({a}[M, K] a, {b}[K, N] b, {a}[M] p, {b}[N] q) => (y) {{
        y = MatMulInteger(a, b, p, q) }}"""
    check(graph, lambda a, b, p, q: (a - p[:, None]) @ (b - q), *MKN)


@pytest.mark.parametrize("signs", quick_share(SIGNS, 4))
def test_weights_with_each_kind_of_zero_point(signs):
    left, right = signs
    graph = f"""({name_of(left)}[2, M, 301] a) => (y0, y1, y2, y3) {{
        y0 = MatMulInteger(a, w) y1 = MatMulInteger(a, w, p) y2 = MatMulInteger(a, w, p, q)
        y3 = MatMulInteger(a, w, , middle) }}"""

    def reference(a, w, p, q, middle):
        return a @ w, (a - p) @ w, (a - p) @ (w - q), a @ (w - middle)

    zeros = {"p": left(127), "q": codes_of(right, 45), "middle": right(128 * (right == np.uint8))}
    check(graph, reference, {"M": 19}, w=codes_of(right, 301, 45), **zeros)


def test_weights_with_the_same_bytes_and_other_signs():
    w = codes_of(np.uint8, 6, 5)
    graph = "(uint8[3, 6] a) => (y, z) { y = MatMulInteger(a, w) z = MatMulInteger(a, v) }"
    check(graph, lambda a, w, v: (a @ w, a @ v), w=w, v=w.view(np.int8))


@pytest.mark.parametrize("signs", quick_share(SIGNS[::-1], 2))
def test_between_dequantizations(signs):
    left, right = signs
    graph = f"""({name_of(left)}[2, M, 67] x) => (y, z) {{
        a = DequantizeLinear(x, s, p) b = DequantizeLinear<axis = 0>(w, t, q) c = Transpose(b)
        y = MatMul(a, c) d = Transpose<perm = [0, 2, 1]>(a) z = MatMul(a, d) }}"""

    def reference(x, s, p, w, t, q):
        a = (x - p) * s
        return a @ ((w.T - q) * t), a @ a.swapaxes(1, 2)

    weights = {"w": codes_of(right, 35, 67), "q": codes_of(right, 35), "t": abs(floats(35))}
    check(graph, reference, *sized("M", (21,), (1,)), s=np.float32(0.03), p=left(100), **weights)


def test_scales_along_the_depth_and_scales_that_are_not_positive():
    graph = """(uint8[5, 20] x) => (y, z) {
        a = DequantizeLinear(x, s) b = DequantizeLinear<axis = 0>(w, t) y = MatMul(a, b)
        c = DequantizeLinear<axis = 1>(w, u) z = MatMul(a, c) }"""
    weights = {"w": codes_of(np.int8, 20, 20), "t": abs(floats(20)), "u": floats(20, seed=1)}
    check(
        graph,
        lambda x, s, w, t, u: (x * s @ (w * t[:, None]), x * s @ (w * u)),
        s=np.float32(0.5),
        **weights,
    )


def test_a_sum_past_int32_between_dequantizations():
    graph = """(uint8[2, 70000] x) => (y) {
        a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b) }"""
    weights = {"w": np.full((70_000, 4), -128, np.int8), "s": np.float32(0.5)}
    check(graph, lambda x, w: x @ w / 4, edit=lambda feeds: feeds["x"].fill(255), **weights)


def test_zero_points_that_do_not_fit_the_filters():
    graph = "(uint8[1, 2, 3] x, uint8[N] q) => (y) { y = ConvInteger(x, w, , q) }"
    run = native(model_of(graph, w=codes_of(np.uint8, 1, 2, 2)))
    with pytest.raises(onnx_norm.InputError, match="do not broadcast"):
        run([codes_of(np.uint8, 1, 2, 3), codes_of(np.uint8, 3)])
