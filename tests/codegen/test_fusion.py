"""What is fused, and that fusing keeps a model's cost and its checks."""

import itertools

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.runtimes.programs import in_engine
from tests.codegen.support import assert_close, check, model_of, native, sized, softmax
from tests.support import floats


def text_of(graph, **weights):
    return str(onnx_norm.lower(model_of(graph, **weights), "native"))


def chain(source, result, count, op="Neg", others=""):
    names = [source, *(f"{result}_{n}" for n in range(count - 1)), result]
    return " ".join(f"{y} = {op}({x}{others})" for x, y in itertools.pairwise(names))


def test_readers_that_meet_again_are_one_loop():
    graph = """(float[N, 5] x, float[5] b) => (y) {
        e = Exp(b) s = Add(x, e) t = Tanh(s) n = Neg(t) u = Abs(n) y = Div(t, u) }"""
    # The exponentials are broadcast, so they have a loop of their own.
    assert text_of(graph).count("linalg.generic") == 2


def test_an_epilogue_has_no_loop_of_its_own():
    graph = "(float[N, 8] x) => (y) { p = Gemm(x, w, b) s = Sigmoid(p) y = Mul(p, s) }"
    assert "linalg." not in text_of(graph, w=floats(8, 9), b=floats(9))


def test_nothing_is_fused_into_a_loop():
    text = text_of(
        """(float[5, 5] x, int64 n) => (y) { e = Exp(x) p = MatMul(x, x)
        y = Loop(n, , x) <body = step (int64 i, bool c, float[5, 5] s) => (bool d, float[5, 5] t) {
            d = Identity(c) u = Add(s, e) t = Add(u, p) }> }"""
    )
    main = text[text.index("func.func @main") :].partition("\n  func.func")[0]
    assert max(main.rindex("math.exp"), main.rindex("call @multiply")) < main.index("iter_args")


@pytest.mark.parametrize("count", [60, pytest.param(130, marks=pytest.mark.slow)])
def test_long_chains_around_attention(count):
    """Reading a fused expression recurses, and here each is read from within the next."""
    graph = f"""(float[5, 6] q, float[6, 7] k, float[7, 8] v) => (y) {{
        {chain("q", "a", count)} {chain("k", "b", count)} {chain("v", "c", count)}
        s = MatMul(a, b) {chain("s", "t", count - 10)} p = Softmax(t) {chain("p", "r", 4)}
        m = MatMul(r, c) f = Gather(m, back) {chain("f", "y", count)} }}"""
    check(graph, lambda q, k, v: (softmax(q @ k) @ v)[::-1], back=np.arange(5)[::-1])


def test_a_long_chain_of_pads():
    graph = f"(float[2, 3] x) => (y) {{ {chain('x', 'y', 400, 'Pad', ', amounts')} }}"
    check(graph, lambda x: np.pad(x, [(400, 0), (0, 0)]), amounts=[1, 0, 0, 0])


def test_a_fused_operand_keeps_its_checks():
    graph = """(int32[3, 8] a, int32[3, 8] d, int64[N] i) => (y) {
        q = Div(a, d) g = Gather(q, i) y = MatMul(g, w) }"""
    run, ones = native(model_of(graph, w=np.ones((8, 5), np.int32))), np.ones((3, 8), np.int32)
    assert run([ones, ones, np.int64([-3])])[0].tolist() == [[8] * 5]
    with pytest.raises(onnx_norm.InputError, match="out of"):
        run([ones, ones, np.int64([3])])
    with pytest.raises(onnx_norm.InputError, match="zero"):
        run([ones, 0 * ones, np.int64([0])])


def test_inner_sizes_are_checked():
    run = native(model_of("(float[2, K] a, float[L, 5] b) => (y) { y = MatMul(a, b) }"))
    with pytest.raises(onnx_norm.InputError, match="inner dimensions differ"):
        run([floats(2, 3), floats(4, 5)])


@pytest.mark.parametrize("keywords", [{}, {"weights": "arguments"}])
def test_weights_in_a_file(keywords, tmp_path):
    x, w = floats(3, 300), floats(40, 300, seed=1)
    model = model_of("(float[3, 300] x) => (y) { y = Gemm<transB = 1>(x, w) }", w=w)
    onnx.save(model, path := tmp_path / "model.onnx", save_as_external_data=True)
    lowered = onnx_norm.lower(path, "object", **keywords)
    assert len(lowered.weight_arguments) == len(keywords)
    assert_close(in_engine(lowered)({"x": x}), [x.astype(float) @ w.T])


def test_overlapping_slices_do_not_multiply_a_weight():
    nodes = " ".join(
        f"b{i} = Constant<value_ints = [{i}]>() e{i} = Constant<value_ints = [{i + 3000}]>() "
        f"s{i} = Slice(w, b{i}, e{i}, axis, step) t{i + 1} = Add(t{i}, s{i})"
        for i in range(6)
    )
    graph = f"(float[1500, 8] t0) => (t6) {{ {nodes} }}"
    weights = {"w": floats(3010, 8), "axis": [0], "step": [2]}
    assert text_of(graph, **weights).count("tensor.extract_slice") == 4
    check(graph, lambda t0, w: t0 + sum(w[i : i + 3000 : 2] for i in range(6)), **weights)


def test_a_kernel_outlives_a_branch_that_is_given_up():
    """The first branch is invalid for these shapes, so building it stops halfway."""
    graph = """(float[6, 6] x, bool c) => (p, y) { p = MatMul(x, x) y = If(c) <
        then_branch = yes () => (float[?, ?] z) { z = Squeeze(x, first) },
        else_branch = no () => (float[?, ?] z) { z = Neg(x) }> }"""
    x = floats(6, 6)
    actual = native(model_of(graph, first=[0]))([x, np.array(False)])
    assert_close(actual, [x.astype(float) @ x, -x])


def test_a_transpose_in_ragged_blocks():
    check(
        """(float[2, M, N] x, float[2, N, M] z) => (y, t) {
        t = Transpose<perm = [2, 0, 1]>(x) u = Transpose<perm = [0, 2, 1]>(x) y = Sub(u, z) }""",
        lambda x, z: (x.swapaxes(1, 2) - z, x.transpose(2, 0, 1)),
        *sized("M N", (333, 201), (17, 1), (0, 5)),
    )
