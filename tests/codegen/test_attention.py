"""A product whose left factor comes from another product and reductions of its rows."""

import numpy as np
import pytest

import onnx_norm
from tests.codegen.support import check, model_of, sized, softmax
from tests.support import floats, quick_share

SCORES = "t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t)"
QKV = "float[B, 2, S, 10] q, float[B, 2, T, 10] k, float[B, 2, T, 21] v"
BST = sized("B S T", (2, 75, 67), (1, 1, 1100), (1, 300, 1), (0, 3, 4), (1, 0, 4), (1, 3, 0))


def scores(q, k):
    return q @ k.swapaxes(-1, -2)


def test_attention():
    graph = f"({QKV}) => (y) {{ {SCORES} p = Softmax(s) y = MatMul(p, v) }}"
    check(graph, lambda q, k, v: softmax(scores(q, k)) @ v, *BST)


def test_a_mask_that_broadcasts_at_run_time_and_hides_whole_rows():
    def edit(feeds):
        feeds["m"][feeds["m"] < 0] = -np.inf
        feeds["m"][..., 1:2, :] = -np.inf

    sizes = sized(
        "B S T C R U",
        *[(2, 37, 41, 2, 37, 41), (2, 37, 41, 1, 1, 41), (2, 37, 41, 2, 37, 1)],
        *[(1, 9, 5, 3, 9, 5), (2, 1, 5, 2, 40, 5), (2, 3, 0, 1, 1, 1), (2, 1, 5, 1, 0, 5)],
    )
    graph = f"""({QKV}, float[C, 1, R, U] m) => (y) {{
        {SCORES} h = Add(s, m) p = Softmax(h) y = MatMul(p, v) }}"""
    check(graph, lambda q, k, v, m: softmax(scores(q, k) + m) @ v, *sizes, edit=edit)


def test_grouped_queries_with_a_causal_mask():
    def reference(q, k, v):
        k, v = k.repeat(3, 1), v.repeat(3, 1)
        is_seen = np.tri(q.shape[2], k.shape[2], dtype=bool)
        return softmax(np.where(is_seen, scores(q, k) / 10**0.5, -np.inf)) @ v

    ports = QKV.replace("2, S", "6, S")
    check(f"({ports}) => (y) {{ y = Attention<is_causal = 1>(q, k, v) }}", reference, *BST[:3])


def centered(s):
    return s - s.sum(-1, keepdims=True) / 64


# Between the scores `s` and the left factor `p`. The reference gives `p`.
BETWEEN = {
    "two sums": (
        "a = ReduceSum(s, last) d = Div(a, n) c = Sub(s, d) e = Abs(c) b = ReduceSum(e, last) p = Div(c, b)",
        lambda s: centered(s) / abs(centered(s)).sum(-1, keepdims=True),
    ),
    "no reduction": ("p = Tanh(s)", np.tanh),
    "of columns": ("p = Softmax<axis = 2>(s)", lambda s: softmax(s.swapaxes(2, 3)).swapaxes(2, 3)),
    "of the other rows": (
        "a = ReduceMax(s, last) b = Transpose<perm = [0, 1, 3, 2]>(a) p = Sub(s, b)",
        lambda s: s - s.max(-1)[:, :, None],
    ),
    "with no kept axis": (
        "a = ReduceMax<keepdims = 0>(s, last) b = Unsqueeze(a, rows) p = Sub(s, b)",
        lambda s: s - s.max(-1)[:, :, None],
    ),
    "transposed": (
        "a = Softmax(s) p = Transpose<perm = [0, 1, 3, 2]>(a)",
        lambda s: softmax(s).swapaxes(2, 3),
    ),
    "twice": ("a = Softmax(s) p = LogSoftmax(a)", lambda s: np.log(softmax(softmax(s)))),
}


@pytest.mark.parametrize("name", quick_share(BETWEEN, 4))
def test_other_ways_from_one_product_to_the_next(name):
    nodes, reference = BETWEEN[name]
    check(
        f"({QKV.replace('T', 'S')}) => (y) {{ {SCORES} {nodes} y = MatMul(p, v) }}",
        lambda q, k, v: reference(scores(q, k)) @ v,
        *sized("B S", (2, 45), (1, 1)),
        tolerance=1e-4,
        last=[-1],
        rows=[2],
        n=np.float32(64),
    )


def test_probabilities_that_are_an_output_too():
    graph = f"({QKV}) => (y, p) {{ {SCORES} p = Softmax(s) y = MatMul(p, v) }}"
    check(graph, lambda q, k, v: (softmax(scores(q, k)) @ v, softmax(scores(q, k))), BST[0])


@pytest.mark.slow
def test_values_that_are_weights():
    graph = f"({QKV.replace('T', '67')}) => (y) {{ {SCORES} p = Softmax(s) y = MatMul(p, w) }}"
    sizes = sized("B S", (2, 75), (1, 1))
    check(graph, lambda q, k, w: softmax(scores(q, k)) @ w, *sizes, w=floats(67, 200))


def test_scratch_is_linear_in_the_length():
    graph = f"""({QKV}, bool[T] m) => (y) {{
        {SCORES} h = Where(m, s, least) p = Softmax(h) y = MatMul(p, v) }}"""
    model = model_of(graph, least=np.float32(-1e9))
    short, long = (
        onnx_norm.lower(model, "object", dims={"B": 1, "S": n, "T": n}).report.memory[0].peak
        for n in (2048, 8192)
    )
    assert long < 4.1 * short and short < 2048 * 2048
