"""Products of floats and wide integers, and what is fused onto them."""

import math

import numpy as np
import pytest

from tests.codegen.support import assert_close, check, model_of, native, sized, softmax
from tests.support import bfloat16, floats, name_of, quick_share, values

# Ragged tiles, blocks of rows and blocks of the depth; then each size as 1 and as 0.
MKN = sized(
    "M K N",
    *[(277, 531, 173), (1, 531, 300), (7, 1, 5), (13, 9, 1), (15, 3, 67), (1, 1, 1)],
    *[(0, 5, 7), (5, 0, 7), (5, 7, 0)],
)
ROWS = sized("M", (277,), *((n,) for n in range(17)))
TYPES = [np.float32, np.float64, np.float16, np.int32, bfloat16, np.uint32, np.int64, np.uint64]


@pytest.mark.parametrize("dtype", quick_share(TYPES, 3))
def test_a_product_of_two_inputs(dtype):
    t = name_of(dtype)
    check(f"({t}[M, K] a, {t}[K, N] b) => (y) {{ y = MatMul(a, b) }}", lambda a, b: a @ b, *MKN)


@pytest.mark.parametrize("dtype", quick_share(TYPES, 2))
def test_a_product_with_weights(dtype):
    graph = f"({name_of(dtype)}[M, 531] a) => (y) {{ y = Gemm<transB = 1>(a, w, c) }}"
    weights = {"w": values(dtype, 173, 531), "c": values(dtype, 173)}
    check(graph, lambda a, w, c: a @ w.T + c, *ROWS, **weights)


@pytest.mark.parametrize("columns", quick_share([3, 1, 4, 17, 33, 129], 5))
def test_few_columns(columns):
    graph = "(float[M, 70] a) => (y) { y = MatMul(a, w) }"
    check(graph, lambda a, w: a @ w, *ROWS, w=floats(70, columns))


def test_one_row_by_a_transposed_input():
    check(
        """(float[2, 1, K] a, float[N, 2, K] b) => (y) {
        t = Transpose<perm = [1, 2, 0]>(b) y = MatMul(a, t) }""",
        lambda a, b: a @ b.transpose(1, 2, 0),
        *sized("K N", (37, 19), (5000, 5), (1, 1), (0, 3), (3, 0)),
    )


def test_batches_that_broadcast_at_run_time():
    sizes = sized("A B C M", (2, 3, 2, 19), (1, 3, 2, 9), (2, 1, 1, 1), (0, 3, 1, 2), (1, 3, 0, 2))
    graph = "(float[A, B, M, 21] a, float[C, 3, 21, 35] b) => (y) { y = MatMul(a, b) }"
    check(graph, lambda a, b: a @ b, *sizes)


def test_a_deep_product_stays_accurate():
    graph = "(float[2, 3000000] a, float[3000000, 4] b) => (y) { y = MatMul(a, b) }"
    a, b = np.full((2, 3_000_000), 0.1, np.float32), np.ones((3_000_000, 4), np.float32)
    assert_close(native(model_of(graph))([a, b]), [np.full((2, 4), 300_000.0)], 1e-4)


def test_a_long_sum_of_a_products_rows_stays_accurate():
    graph = """(float[2, 1] a, float[1, N] b) => (y) { p = MatMul(a, b) y = ReduceSum(p, last) }"""
    run, count = native(model_of(graph, last=[-1])), 3_000_000
    feeds = np.full((2, 1), 0.1, np.float32), np.ones((1, count), np.float32)
    assert_close(run(feeds), [np.full((2, 1), count / 10)])


def test_nan_and_infinities_reach_just_their_own_rows_and_columns():
    def edit(feeds):
        feeds["a"][[3, 18], [0, 20]] = np.nan, np.inf
        feeds["b"][[20, 5], [36, 0]] = -np.inf, np.nan

    graph = "(float[M, K] a, float[K, N] b) => (y) { y = MatMul(a, b) }"
    sizes = sized("M K N", (19, 21, 37), (20, 22, 38))
    check(graph, lambda a, b: (a[..., None] * b).sum(1), *sizes, edit=edit)


@pytest.mark.parametrize("shape", [(2, 2), (9, 5)])
def test_a_sum_of_negative_zeros_is_zero(shape):
    graph = f"(float[3, {shape[0]}] a) => (y) {{ y = MatMul(a, w) }}"
    [y] = native(model_of(graph, w=-np.ones(shape, np.float32)))(
        np.zeros((3, shape[0]), np.float32)
    )
    assert not np.signbit(y).any()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


erf = np.vectorize(math.erf, otypes=[float])
# What follows the product `p`, which is [2, M, 36]. `r` is an input of that shape.
EPILOGUES = {
    "gelu": ("y = Gelu(p)", lambda p, r: p * (1 + erf(p / 2**0.5)) / 2),
    "gated": (
        "s = Sigmoid(p) g = Mul(p, s) q = MatMul(r, v) y = Mul(g, q)",
        lambda p, r: p * sigmoid(p) * (r @ V),
    ),
    "reversed": ("f = Gather<axis = 2>(p, back) y = Sub(p, f)", lambda p, r: p - p[..., ::-1]),
    "transposed": (
        "t = Transpose<perm = [1, 0, 2]>(p) y = Relu(t)",
        lambda p, r: p.swapaxes(0, 1).clip(0),
    ),
    "merged": (
        "s = Add(p, r) f = Flatten<axis = 2>(s) y = Neg(f)",
        lambda p, r: -(p + r).reshape(-1, 36),
    ),
    "flattened": (
        "f = Flatten<axis = 1>(p) y = Neg(f)",
        lambda p, r: -p.reshape(2, p.size // 2),
    ),
    "repeated": (
        "u = Unsqueeze(p, one) v1 = Unsqueeze(r, zero) y = Add(u, v1)",
        lambda p, r: p[:, None] + r[None],
    ),
    "joined": (
        "n = Neg(p) y = Concat<axis = 1>(p, r, n)",
        lambda p, r: np.concatenate([p, r, -p], 1),
    ),
    "normalized": ("y = Softmax(p)", lambda p, r: softmax(p)),
    "compared": ("c = Greater(p, r) y = Where(c, p, r)", np.maximum),
    "chained": ("t = Tanh(p) y = MatMul(t, v)", lambda p, r: np.tanh(p) @ V),
    "as the right factor": (
        "t = Transpose<perm = [0, 2, 1]>(r) y = MatMul(t, p)",
        lambda p, r: r.swapaxes(1, 2) @ p,
    ),
    "in a branch": (
        """s = Size(r) c = Greater(s, many) y = If(c) <
            then_branch = yes () => (float[2, ?, 36] z) { z = MatMul(p, v) },
            else_branch = no () => (float[2, ?, 36] z) { z = Neg(p) }>""",
        lambda p, r: p @ V if r.size > 100 else -p,
    ),
    "in a loop": (
        """y = Loop(two, , r) <body = step (int64 i, bool c, float[2, ?, 36] s)
            => (bool d, float[2, ?, 36] t) { d = Identity(c) q = MatMul(s, v) t = Add(q, p) }>""",
        lambda p, r: (r @ V + p) @ V + p,
    ),
}
V = floats(36, 36, seed=1) / 8


@pytest.mark.parametrize("right", ["float[2, 29, 36] b", pytest.param("", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", quick_share(EPILOGUES, 4))
def test_what_follows_a_product(name, right):
    nodes, reference = EPILOGUES[name]
    ports = ", ".join(filter(None, ["float[2, M, 29] a, float[2, M, 36] r", right]))
    numbers = {"back": np.arange(36)[::-1], "zero": [0], "one": [1], "two": 2, "many": 100}
    check(
        f"({ports}) => (y) {{ p = MatMul(a, b) {nodes} }}",
        lambda a, b, r: reference(a @ b, r),
        *sized("M", (37,), (1,), (0,)),
        v=V,
        **numbers,
        **({} if right else {"b": floats(29, 36)}),
    )


def test_a_fused_value_is_rounded_as_a_stored_one():
    graph = "(float[64] x) => (y) { h = Cast<to = 10>(x) w = Cast<to = 1>(h) y = Sub(x, w) }"
    x = floats(64)
    np.testing.assert_array_equal(native(model_of(graph))(x)[0], x - x.astype(np.float16))


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2, 1]])
def test_few_rows_read_the_right_factor_where_it_is(order):
    shape = ", ".join(["B", "K", "N"][axis] for axis in order)
    check(
        f"""(float[B, M, K] a, float[{shape}] b) => (y) {{
        t = Transpose<perm = {order}>(b) n = Neg(t) y = MatMul(a, n) }}""",
        lambda a, b: a @ -b.transpose(order),
        *sized(
            "B M K N",
            (2, 3, 37, 301),
            (3, 4, 700, 131),
            (2, 5, 37, 19),
            (1, 1, 40000, 5),
            (2, 1, 0, 7),
        ),
    )
