"""QDQ layers, as ONNX Runtime's own quantizer and other exporters write them."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx_norm
from tests.support import name_of, parse, run_ort
from tests.tosa.support import check_model, ops, results

LAYERS = {
    "conv": (
        (2, 4, 7, 7),
        (6, 4, 3, 3),
        0,
        "h = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(a, k, c)",
    ),
    "depthwise": (
        (1, 6, 5, 5),
        (6, 1, 3, 3),
        0,
        "t = Conv<group = 6, pads = [1, 1, 1, 1]>(a, k, c)\n h = Relu(t)",
    ),
    "gemm": ((5, 40), (6, 40), 0, "h = Gemm<transB = 1>(a, k, c)"),
    "matmul": ((2, 5, 40), (40, 6), 1, "t = MatMul(a, k)\n h = Add(t, c)"),
    "transposed": ((5, 40), (6, 40), 0, "t = Transpose(k)\n h = MatMul(a, t)"),
}


def layer(kind, dtype, per_channel):
    image, kernel, axis, nodes = LAYERS[kind]
    rng, name = np.random.default_rng(0), name_of(dtype)
    scales = rng.uniform(0.002, 0.01, 6 if per_channel else ()).astype(np.float32)
    stored = {
        "xs": np.float32(0.02), "xz": dtype(100), "ys": np.float32(0.11), "yz": dtype(17),
        "w": rng.integers(-127, 128, kernel, np.int8), "ws": scales,
        "b": rng.integers(-9000, 9000, 6, np.int32), "bs": scales * np.float32(0.02),
    }  # fmt: skip
    model = parse(
        f"""({name}{list(image)} x) => ({name}{["?"] * len(image)} y) {{
        a = DequantizeLinear(x, xs, xz)
        k = DequantizeLinear<axis = {axis}>(w, ws)
        c = DequantizeLinear<axis = 0>(b, bs)
        {nodes}
        y = QuantizeLinear(h, ys, yz) }}""".replace("'", "")
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), n) for n, x in stored.items()
    )
    return model, {"x": rng.integers(0, 256, image).astype(dtype)}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_is_int8_and_within_one_step(kind, dtype, per_channel):
    model, feeds = layer(kind, dtype, per_channel)
    lowered, [expected] = onnx_norm.lower(model, "tosa", forbid="float"), run_ort(model, **feeds)
    assert "rescale" in ops(lowered) and "f32" not in str(lowered)
    assert len(np.unique(expected)) > 10
    for [actual] in results(lowered, feeds):
        errors = abs(actual.astype(int) - expected)
        assert errors.max() <= 1 and errors.mean() < 0.02


def test_a_network_from_onnx_runtimes_quantizer(tmp_path):
    from onnxruntime import quantization

    rng = np.random.default_rng(1)
    model = parse(
        """(float[1, 3, 8, 8] x) => (float[1, 5] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        r = Relu(a)
        c = Conv<strides = [2, 2]>(r, w2)
        f = Flatten(c)
        y = Gemm<transB = 1>(f, w3, b3) }"""
    )
    shapes = {"w1": (4, 3, 3, 3), "b1": (4,), "w2": (2, 4, 2, 2), "w3": (5, 32), "b3": (5,)}
    model.graph.initializer.extend(
        numpy_helper.from_array(rng.standard_normal(s, np.float32), n) for n, s in shapes.items()
    )
    onnx.save(model, tmp_path / "float.onnx")
    samples = iter([{"x": rng.standard_normal((1, 3, 8, 8), np.float32)} for _ in range(4)])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    quantization.quantize_static(
        tmp_path / "float.onnx", path := tmp_path / "qdq.onnx", Reader(), per_channel=True
    )
    lowered = onnx_norm.lower(path, "tosa", interface="quantized")
    assert ops(lowered).count("rescale") == 3 and ops(lowered).count("transpose") == 2
    assert onnx_norm.verify(path, lowered)
    lowered = onnx_norm.lower(path, "tosa")
    assert "rescale" not in ops(lowered) and onnx_norm.verify(path, lowered)


def test_without_a_quantized_result_it_stays_float():
    model, feeds = layer("gemm", np.int8, False)
    del model.graph.node[-1]
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("h", 1, [5, 6]))
    lowered = onnx_norm.lower(model, "tosa", interface="quantized")
    assert "rescale" not in ops(lowered) and onnx_norm.verify(model, lowered, inputs=feeds)


@pytest.mark.parametrize(
    ("dtype", "element", "depth", "bias", "step"),
    [
        (np.int32, 2**30, 2, 0, 2.0**31),  # The products overflow.
        (np.uint8, 255, 70000, 0, 2.0**25),  # Their sum does.
        (np.int8, 1, 1, 9e8, 1e8),  # The biases do.
        (np.int8, 0, 1, 0.45, 1),  # Their roundings add up.
    ],
)
def test_what_int32_cannot_accumulate_is_done_in_float(dtype, element, depth, bias, step):
    model = parse(f"""({np.dtype(dtype)}[1, {depth}] q, int8[{depth}, 1] w) => (int8[1, 1] y)
        <float one = {{1}}, float bias = {{{bias}}}, float step = {{{step}}}, int8 zero = {{0}}> {{
        a = DequantizeLinear(q, one)
        b = DequantizeLinear(w, one)
        p0 = MatMul(a, b)
        {" ".join(f"p{n + 1} = Add(p{n}, bias)" for n in range(5))}
        y = QuantizeLinear(p5, step, zero) }}""")
    feeds = {"q": np.full((1, depth), element, dtype), "w": np.full((depth, 1), 127, np.int8)}
    total = element * depth * 127 + 5 * bias
    expected = np.clip(np.rint([[total / step]]), -128, 127).astype(np.int8)
    check_model(model, feeds, [expected], interface="quantized")


def test_a_dead_filter_whose_bias_fills_int32():
    """As ONNX Runtime's quantizer leaves one, in a real ResNet-50."""
    model, feeds = layer("conv", np.int8, True)
    stored = {t.name: numpy_helper.to_array(t).copy() for t in model.graph.initializer}
    stored["w"][0] //= 64
    stored["ws"][0], stored["bs"][0], stored["b"][0] = 5e-8, 1e-9, -2147268988
    del model.graph.initializer[:]
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in stored.items())
    lowered, [expected] = onnx_norm.lower(model, "tosa", forbid="float"), run_ort(model, **feeds)
    assert (expected[:, 0] == -3).all() and "add" not in ops(lowered)
    for [actual] in results(lowered, feeds):
        assert abs(actual.astype(int) - expected).max() <= 1


def test_q_linear_operators_round_ties_to_even():
    model = parse("""(int8[4, 1] x) => (int8[4, 1] y) <int8[1, 1] w = {1}, float one = {1}, float two = {2}, int8 z = {0}> {
        y = QLinearMatMul(x, one, z, w, one, z, two, z) }""")
    feeds = {"x": np.int8([[1], [3], [-1], [4]])}
    check_model(model, feeds, [np.int8([[0], [2], [0], [2]])])
    lowered = check_model(model, feeds, [np.int8([[0], [2], [0], [2]])], forbid="float")
    assert [change.code for change in lowered.report.changes] == ["rescale"]


@pytest.mark.parametrize("options", [{}, {"forbid": "float"}], ids=["plain", "integer"])
def test_residual_sums_do_not_drift(options):
    """Every other sum is a tie."""
    steps = " ".join(
        f"a{i} = DequantizeLinear(q{i}, whole, zero) s{i} = Add(a{i}, b)"
        f" q{i + 1} = QuantizeLinear(s{i}, whole, zero)"
        for i in range(6)
    )
    model = parse(f"""(int8[256] q0, int8[256] r) => (int8[256] q6)
        <float whole = {{0.125}}, float half = {{0.0625}}, int8 zero = {{3}}> {{
        b = DequantizeLinear(r, half, zero) {steps} }}""")
    rng = np.random.default_rng(0)
    feeds = {"q0": np.arange(-128, 128, dtype=np.int8), "r": rng.integers(-40, 40, 256, np.int8)}
    lowered = check_model(model, feeds, **options)
    assert ("rescale" in ops(lowered)) == bool(options)
