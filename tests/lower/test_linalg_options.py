"""The options of the linalg builder, alone and together, with and without marks."""

import dataclasses
import itertools
import re

import numpy as np
import onnx
import pytest

import onnx_norm
from lowering.linalg.builder import LinalgBuilder
from onnx_norm.runtimes.programs import in_engine
from tests.lower.test_channels_last import with_weights
from tests.support import assert_same, codes, floats, parse, quick_share, run_ort

NAMES = ("channels_last", "fuse_nodes", "fold_weights")
ALL = dict.fromkeys(NAMES, True)
COMBINATIONS = [
    dict(zip(NAMES, each, strict=True)) for each in itertools.product((True, False), repeat=3)
]
PINS = """version = 1
spaces = [{name = "main"}, {name = "fast"}]
pins = {%s}
"""


@pytest.fixture
def lower(monkeypatch):
    """`onnx_norm.lower`, with these options in place of the back end's own."""
    construct = LinalgBuilder.__init__

    def lower_with(model, changes, to="linalg", **keywords):
        def changed(self, weights, options, marks=None):
            construct(self, weights, dataclasses.replace(options, **changes), marks)

        monkeypatch.setattr(LinalgBuilder, "__init__", changed)
        return onnx_norm.lower(model, to, **keywords)

    return lower_with


def assert_right(lowered, model, tolerance=1e-4, **feeds):
    assert_same(in_engine(lowered)(feeds), run_ort(model, **feeds), tolerance)


def network():
    nodes = """a = Conv<pads = [2, 2, 2, 2]>(x, w) r = Relu(a) s = Sigmoid(r) c = Conv<strides = [3, 3]>(s, v)
        p = MaxPool<kernel_shape = [2, 2]>(c) f = Flatten(p) y = Gemm<transB = 1>(f, g)"""
    shapes = {"w": (16, 3, 5, 5), "v": (8, 16, 3, 3), "g": (30, 336)}
    return with_weights(f"(float[2, 3, 21, 24] x) => (float y) {{ {nodes} }}", shapes)


def count(op, lowered):
    return str(lowered).count(f" {op} ")


@pytest.mark.parametrize("options", quick_share(COMBINATIONS, 4))
@pytest.mark.parametrize("to", ["linalg", "memref"])
def test_options_combine(to, options, lower):
    lowered = lower(model := network(), options, to)
    assert ("2x21x24x16xf32" in str(lowered)) == options["channels_last"]
    assert_right(lowered, model, x=floats(2, 3, 21, 24))


@pytest.mark.parametrize(
    "pins", ['values = {r = "fast", v = "fast", g = "fast"}', 'operators = {Relu = "fast"}']
)
def test_pins_hold_under_every_option(pins, lower, tmp_path):
    (file := tmp_path / "memory.toml").write_text(PINS % pins)
    lowered = lower(model := network(), ALL, "memref", memory=file)
    assert "memory" not in codes(lowered.report.warnings)
    assert "memref<2x21x24x16xf32, 1>" in str(lowered)
    assert_right(lowered, model, x=floats(2, 3, 21, 24))


def test_only_a_value_with_one_reader_is_fused(lower):
    model = parse("""(float[N, 5] x, float[5] b) => (float[N, 5] y) {
        e = Exp(b) s = Add(x, e) t = Tanh(s) n = Neg(t) u = Abs(n) y = Div(t, u) }""")
    apart, fused = (lower(model, {"fuse_nodes": each}) for each in (False, True))
    # The exponentials are broadcast, and `t` has two readers.
    assert (count("linalg.generic", apart), count("linalg.generic", fused)) == (6, 3)
    assert_right(fused, model, x=floats(3, 5), b=floats(5, seed=1))


def test_fused_nodes_round_as_separate_ones(lower):
    model = parse("""(float[64] x) => (float[64] y) {
        h = Cast<to = 10>(x) w = Cast<to = 1>(h) y = Sub(x, w) }""")
    x = floats(64)
    fused = lower(model, {"fuse_nodes": True})
    assert count("linalg.generic", fused) == 1
    assert_same(in_engine(fused)({"x": x}), [x - x.astype(np.float16)], 0)


def test_nothing_is_fused_into_a_loop(lower):
    model = parse("""(float[4] x, int64 n) => (float[4] y) { e = Exp(x)
        y = Loop(n, , x) <body = step (int64 i, bool c, float[4] s) => (bool d, float[4] t) {
            d = Identity(c) t = Add(s, e) }> }""")
    fused = lower(model, {"fuse_nodes": True})
    assert str(fused).index("math.exp") < str(fused).index("scf.")
    assert_right(fused, model, x=floats(4), n=np.array(3))


def gemm(depth, dtype=np.float32):
    name = "float16" if dtype == np.float16 else "float"
    model = parse(f"({name}[3, {depth}] x) => ({name}[3, 40] y) {{ y = Gemm<transB = 1>(x, w) }}")
    weights = (floats(40, depth, seed=1) / 8).astype(dtype)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model, floats(3, depth).astype(dtype), weights


@pytest.mark.parametrize("depth", [300, 5000])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_folded_weight_is_read_by_the_product_alone(dtype, depth, lower):
    model, x, weights = gemm(depth, dtype)
    folded = lower(model, {"fold_weights": True})
    factors = re.findall(r"linalg.matmul ins\(%\w+, %([a-z]*)", str(folded))
    assert set(factors) == {"cst"}
    exact = x.astype(float) @ weights.astype(float).T
    [actual] = in_engine(folded)({"x": x})
    # Summed in 16 bits, it would be several roundings off.
    np.testing.assert_allclose(actual, exact, rtol=2**-11, atol=1e-3)


@pytest.mark.parametrize("keywords", [{}, {"weights": "arguments"}])
def test_weights_in_a_file(keywords, lower, tmp_path):
    model, x, stored = gemm(300)
    onnx.save(model, path := tmp_path / "model.onnx", save_as_external_data=True)
    lowered = lower(path, ALL, **keywords)
    assert count("linalg.transpose", lowered) == len(lowered.weight_arguments)
    assert len(lowered.weight_arguments) == len(keywords)
    assert_same(in_engine(lowered)({"x": x}), [x @ stored.T], 1e-4)


def test_overlapping_slices_do_not_multiply_a_weight(lower):
    nodes = " ".join(
        f"b{i} = Constant<value_ints = [{i}]>() e{i} = Constant<value_ints = [{i + 3000}]>() "
        f"s{i} = Slice(w, b{i}, e{i}, axis, step) t{i + 1} = Add(t{i}, s{i})"
        for i in range(6)
    )
    graph = f"""(float[1500, 8] t0) => (float t6) {{
        axis = Constant<value_ints = [0]>() step = Constant<value_ints = [2]>() {nodes} }}"""
    folded = lower(model := with_weights(graph, {"w": (3010, 8)}), {"fold_weights": True})
    assert count("tensor.extract_slice", folded) == 4
    assert_right(folded, model, t0=floats(1500, 8))


def test_an_object_is_as_fast_as_its_memory_allows(tmp_path):
    model, file = network(), tmp_path / "memory.toml"
    plain, fast = (onnx_norm.lower(model, to) for to in ("memref", "object"))
    least = plain.report.memory[0].peak
    assert "2x21x24x16xf32" in str(fast) and count("linalg.transpose", fast) < 2
    assert fast.report.memory[0].peak > least
    file.write_text(f'version = 1\nspaces = [{{name = "main", capacity = {least}}}]')
    tight = onnx_norm.lower(model, "object", memory=file)
    assert tight.report.memory[0].peak == least
    for lowered in (fast, tight):
        assert_right(lowered, model, x=floats(2, 3, 21, 24))
    file.write_text(PINS % 'values = {r = "fast"}')
    assert "memref<2x16x21x24xf32, 1>" in str(onnx_norm.lower(model, "object", memory=file))
