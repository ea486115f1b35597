"""One module with dynamic dimensions, called at several sizes."""

import numpy as np
import pytest

import onnx_norm
from lowering.engines import xla
from onnx_norm.runtimes.programs import ProgramError
from tests.support import assert_same, compiled, floats, parse, run_ort
from tests.test_models import check_recorded, path_of

ENGINES = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("xla", "iree")]
# Each model, with the shapes of its inputs for each call.
CASES = {
    "layout": (
        """(float[B, N, 6] x) => (float[?, 3] r, float[B, ?, 6] s, float[?, ?, 6] p)
        <int64[2] rows = {-1, 3}, int64[1] one = {1}, int64[1] end = {99}, int64[1] two = {2}> {
        r = Reshape(x, rows) s = Slice(x, one, end, one, two)
        size = Shape(x) pads = Constant<value_ints = [1, 0, 0, 0, 1, 0]>()
        twice = Concat<axis = 0>(size, size) wide = Mul(twice, pads) p = Pad(x, wide) }""",
        [[(2, 5, 6)], [(1, 1, 6)], [(3, 0, 6)]],
    ),
    "arithmetic_on_sizes": (
        """(float[N] x) => (int64[?] y, float[?] z)
        <int64 six = {6}, int64 four = {4}, int64 one = {1}, int64 low = {-3}, int64[1] front = {0}> {
        size = Size(x) less = Sub(size, six) q = Div(less, four) y = Range(low, q, one)
        r = Mod(less, four) ends = Unsqueeze(r, front) z = Slice(x, front, ends) }""",
        [[(1,)], [(2,)], [(5,)], [(11,)]],
    ),
    "constant_condition": (
        "(float[N] x) => (float[?] y) <bool[4] c = {0, 1, 0, 1}> { y = Compress(x, c) }",
        [[(6,)], [(3,)], [(1,)]],
    ),
    "broadcast": (
        "(float[N, 1] a, float[N, M] b) => (float[N, M] y) { y = Sub(a, b) }",
        [[(3, 1), (3, 4)], [(1, 1), (3, 4)], [(3, 1), (1, 1)], [(1, 1), (0, 2)]],
    ),
    "long_sums": (
        """(float[B, N] a, float[N, 2] b) => (float[B, 2] y, float[B, N] s) {
        s = Softmax(a) y = MatMul(s, b) }""",
        [[(2, 3), (3, 2)], [(1, 5000), (5000, 2)]],
    ),
    "scan_and_sort": (
        """(float[B, N] x) => (float[B, N] c, float[B, 2] v, int64[B, 2] i)
        <int64 one = {1}, int64[1] two = {2}> { c = CumSum(x, one) v, i = TopK(x, two) }""",
        [[(2, 5)], [(1, 2)]],
    ),
    "image": (
        """(float[B, 4, H, W] x, float[6, 2, 3, 3] w) => (float[B, 6, ?, ?] y) {
        c = Conv<group = 2, pads = [1, 1, 1, 1]>(x, w)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c) }""",
        [[(2, 4, 5, 6), (6, 2, 3, 3)], [(1, 4, 2, 9), (6, 2, 3, 3)]],
    ),
    "image_smaller_than_the_kernel": (
        """(float[B, 2, W] x) => (float[B, 2, ?] y) {
        y = MaxPool<kernel_shape = [3], strides = [2], ceil_mode = 1>(x) }""",
        [[(2, 2, 6)], [(1, 2, 2)], [(1, 2, 1)]],
    ),
    "batch_of_images": (
        """(float[B, 4, 6, 6] x, float[6, 4, 3, 3] w, float[6, 1, 3, 3] d) => (float[B, 6, 2, 2] y) {
        c = Conv(x, w) e = Conv<group = 6, pads = [1, 1, 1, 1]>(c, d)
        y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(e) }""",
        [[(batch, 4, 6, 6), (6, 4, 3, 3), (6, 1, 3, 3)] for batch in (3, 1)],
    ),
    "recurrent": (
        """(float[T, B, 2] x, float[1, 3, 2] w, float[1, 3, 3] r, float[1, B, 3] h)
        => (float[T, 1, B, 3] y) { y = RNN<hidden_size = 3>(x, w, r, , , h) }""",
        [
            [(steps, batch, 2), (1, 3, 2), (1, 3, 3), (1, batch, 3)]
            for steps, batch in [(4, 2), (1, 3)]
        ],
    ),
}


def feeds_for(model, shapes):
    pairs = enumerate(zip(model.graph.input, shapes, strict=True))
    return {port.name: floats(*shape, seed=seed) for seed, (port, shape) in pairs}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", CASES)
def test_at_several_sizes(name, engine):
    graph, calls = CASES[name]
    run = compiled(model := parse(graph), engine, to="stablehlo")
    for shapes in calls:
        feeds = feeds_for(model, shapes)
        assert_same(run(feeds), run_ort(model, **feeds), 1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_unsigned_pixels(engine):
    model = parse("""(uint8[B, N, 2] x) => (uint8[?] y, uint8[B, 2, N] t, uint8[B, ?, 2] p)
        <int64[1] flat = {-1}, int64[6] pads = {0, 1, 0, 0, 2, 0}> {
        c = Concat<axis = 1>(x, x) y = Reshape(c, flat) t = Transpose<perm = [0, 2, 1]>(x) p = Pad(x, pads) }""")
    x = np.arange(244, 256, dtype=np.uint8).reshape(2, 3, 2)
    assert_same(compiled(model, engine, to="stablehlo")({"x": x}), run_ort(model, x=x))


def test_linalg_folds_the_same_arithmetic_on_sizes():
    graph, calls = CASES["arithmetic_on_sizes"]
    run = compiled(model := parse(graph))
    for feeds in (feeds_for(model, shapes) for shapes in calls):
        assert_same(run(feeds), run_ort(model, **feeds))


@pytest.mark.xla
def test_a_llama():
    check_recorded("llama", compiled(path_of("llama"), "xla", to="stablehlo"))


@pytest.mark.parametrize("engine", ENGINES)
def test_sizes_that_do_not_fit_stop_the_call(engine):
    model = parse("(float[N] a, float[M] b) => (float[?] y) { [sum] y = Add(a, b) }")
    run = compiled(model, engine, to="stablehlo")
    with pytest.raises(ProgramError, match="sum: the shapes do not broadcast"):
        run({"a": floats(2), "b": floats(3)})
    assert_same(run({"a": floats(3), "b": floats(3)}), [2 * floats(3)])


@pytest.mark.xla
def test_a_branch_that_the_sizes_rule_out_is_not_checked():
    model = parse("""(float[N] x) => (float y) <int64 one = {1}> {
        size = Size(x) is_one = Equal(size, one)
        y = If(is_one) <then_branch = a () => (float p) <int64[1] first = {0}> { p = Squeeze(x, first) },
                        else_branch = b () => (float q) { q = ReduceMax<keepdims = 0>(x) }> }""")
    run = compiled(model, "xla", to="stablehlo")
    for count in (1, 3):
        assert_same(run({"x": floats(count)}), [np.asarray(floats(count).max())])


@pytest.mark.xla
def test_only_recent_shapes_stay_compiled(monkeypatch):
    compilations, compile_one = [], xla._compiled
    monkeypatch.setattr(xla, "KEPT_EXECUTABLES", 2)
    monkeypatch.setattr(xla, "_compiled", lambda *a: compilations.append(1) or compile_one(*a))
    model = parse("(float[N] x) => (float[N] y) { y = Neg(x) }")
    run = xla.Xla(onnx_norm.lower(model, "stablehlo").module)
    for count in (1, 2, 1, 3, 1, 2):
        assert_same(run({"x": floats(count)}), [-floats(count)])
    assert len(compilations) == 4


def test_a_tensor_that_grows_in_a_loop_is_refused():
    model = parse("""(float[N] x, int64 n) => (float[?] y) {
        y = Loop(n, , x) <body = step (int64 i, bool go, float[?] s) => (bool on, float[?] t) {
            on = Identity(go) t = Concat<axis = 0>(s, x) }> }""")
    with pytest.raises(onnx_norm.RefusedError, match="depends on the path taken"):
        onnx_norm.lower(model, "stablehlo")
