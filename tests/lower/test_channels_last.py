"""Images keep their channels last between convolutions, whatever reads them."""

import numpy as np
import onnx
import pytest

import onnx_norm
from tests.support import assert_same, compiled, floats, parse, run_ort

# Each reads `a`, of shape [N, 16, 21, 24]. The weights' shapes follow.
READERS = {
    "named": ("y = Conv<pads = [1, 1, 0, 1], dilations = [2, 1]>(a, v)", {"v": (5, 16, 2, 3)}),
    "odd_width": ("y = Conv<strides = [1, 2], dilations = [2, 1]>(a, v, b)", {"v": (64, 16, 3, 3), "b": (64,)}),
    "pointwise": ("y = Conv<strides = [2, 3]>(a, v)", {"v": (40, 16, 1, 1)}),
    "depthwise": ("y = Conv<group = 16, strides = [2, 1], pads = [2, 0, 1, 2]>(a, v)", {"v": (16, 1, 5, 4)}),
    "grouped": ("y = Conv<group = 2>(a, v)", {"v": (6, 8, 3, 2)}),
    "deep": ("y = Conv(a, v)", {"v": (7, 16, 17, 17)}),
    "transposed": ("y = ConvTranspose<strides = [2, 2]>(a, v)", {"v": (16, 3, 4, 2)}),
    "broadcasts": ("p = Mul(a, v) q = Sub(u, p) y = PRelu(q, s)", {"v": (16, 1, 1), "u": (24,), "s": (16, 21, 24)}),
    "higher_rank": ("y = Add(a, v)", {"v": (3, 1, 1, 21, 1)}),
    "max_pool": ("y = MaxPool<kernel_shape = [3, 2], strides = [2, 1], pads = [1, 0, 1, 1]>(a)", {}),
    "pool_indices": ("p, i = MaxPool<kernel_shape = [2, 3]>(a) y = Cast<to = 1>(i)", {}),
    "average_pool": ("y = AveragePool<kernel_shape = [2, 3], pads = [1, 1, 0, 0]>(a)", {}),
    "reductions": ("k = Constant<value_ints = [2]>() p = ReduceMax<keepdims = 0>(a, k) y = Softmax<axis = 1>(p)", {}),
    "concat": ("p = Neg(a) q = Concat<axis = 1>(x, a, p) y = Concat<axis = 2>(q, q)", {}),
    "split": ("p, q = Split<axis = 1, num_outputs = 2>(a) y = Sub(p, q)", {}),
    "transposes": ("p = Transpose<perm = [2, 1, 3, 0]>(a) q = Relu(p) y = Transpose<perm = [0, 3, 1, 2]>(q)", {}),
    "resize": ("k = Constant<value_floats = [1.0, 1.0, 2.0, 1.5]>() y = Resize<mode = \"linear\">(a, , k)", {}),
    "instance_norm": ("y = InstanceNormalization(a, v, u)", {"v": (16,), "u": (16,)}),
}  # fmt: skip


def with_weights(graph, shapes):
    model = parse(graph)
    for seed, (name, shape) in enumerate(shapes.items()):
        weights = floats(*shape, seed=seed) / np.float32(2 * np.sqrt(np.prod(shape[1:])))
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    model.graph.output[0].ClearField("type")
    return onnx.shape_inference.infer_shapes(model)


def after_a_convolution(reader, batch):
    nodes, shapes = READERS[reader]
    stem = "a = Conv<pads = [2, 2, 2, 2]>(x, w)"
    graph = f"(float[{batch}, 3, 21, 24] x) => (float y) {{ {stem} {nodes} }}"
    return with_weights(graph, {"w": (16, 3, 5, 5), **shapes})


@pytest.mark.parametrize(
    "engine", ["jit", pytest.param("iree", marks=[pytest.mark.iree, pytest.mark.sweep])]
)
@pytest.mark.parametrize("reader", READERS)
def test_readers_of_a_convolution(reader, engine):
    model, x = after_a_convolution(reader, 2), floats(2, 3, 21, 24)
    assert "2x21x24x16xf32" in str(onnx_norm.lower(model))
    assert_same(compiled(model, engine)({"x": x}), run_ort(model, x=x), 1e-4)


@pytest.mark.parametrize(
    "size", ["1, 4, 300, 41", "N, 4, H, W", "2, 4, 4000", "N, 4, L", "1, 4, 9, 20, 21"]
)
def test_ranks_and_dynamic_sizes(size):
    shape = [int(dim) if dim.strip().isdigit() else 9 + i for i, dim in enumerate(size.split(","))]
    kernel = (3, 2, 2)[: len(shape) - 2]
    nodes = "a = Conv(x, w) b = Relu(a) c = Conv<group = 24>(b, d) y = Conv(c, v)"
    shapes = {"w": (24, 4, *kernel), "d": (24, 1, *kernel), "v": (2, 24, *kernel)}
    model, x = with_weights(f"(float[{size}] x) => (float y) {{ {nodes} }}", shapes), floats(*shape)
    assert_same(compiled(model)({"x": x}), run_ort(model, x=x), 1e-4)


def test_a_loop_and_a_branch_read_and_carry_an_image():
    graph = """(float[2, 3, 21, 24] x, int64 n, bool c) => (float y) {
        a = Conv<pads = [2, 2, 2, 2]>(x, w)
        b = Loop(n, , a) <body = step (int64 i, bool go, float[2, 16, 21, 24] s) => (bool on, float[2, 16, 21, 24] t) {
            on = Identity(go) p = Add(s, a) t = Conv<pads = [1, 1, 1, 1]>(p, v) }>
        y = If(c) <then_branch = t () => (float[2, 16, 21, 24] e) { e = Mul(a, b) },
                   else_branch = f () => (float[2, 16, 21, 24] g) { g = Identity(a) }>
    }"""
    model = with_weights(graph, {"w": (16, 3, 5, 5), "v": (16, 16, 3, 3)})
    run = compiled(model)
    for c in (True, False):
        feeds = {"x": floats(2, 3, 21, 24), "n": np.array(2), "c": np.array(c)}
        assert_same(run(feeds), run_ort(model, **feeds), 1e-4)
