"""Quantized networks with no float left, as an NPU needs them."""

import json
import os
import re
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx_norm
from tests.support import DATA, codes, name_of, parse, quick_share, recorded_cases, run_ort
from tests.tools import needs
from tests.tosa.arm import run_in_arm
from tests.tosa.support import ops, refusals, results

# From `a` and `b`, of shape [1, 4, 6, 8], to `h`; the result's step; and how many steps it may be off.
STEPS = {
    "add": ("h = Add(a, b)", 0.07, 1),
    "sub_relu": ("t = Sub(a, b) h = Relu(t)", 0.03, 1),
    "add_constant": ("h = Add(a, row)", 0.04, 1),
    "mul": ("h = Mul(a, b)", 0.09, 1),
    "mul_constant": ("h = Mul(a, row)", 0.04, 1),
    "squeeze_and_excite": ("p = GlobalAveragePool(b) q = QuantizeLinear(p, s2, z2) r = DequantizeLinear(q, s2, z2) h = Mul(a, r)", 0.03, 1),
    "prelu": ("h = PRelu(a, row)", 0.03, 1),
    "concat": ("h = Concat<axis = 1>(a, b)", 0.04, 0),
    "concat_of_sums": ("t = Add(a, b) h = Concat<axis = 3>(t, a)", 0.07, 1),
    "max_pool": ("h = MaxPool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 1]>(a)", 0.02, 0),
    "max_of_negated": ("t = Neg(a) h = MaxPool<kernel_shape = [2, 2]>(t)", 0.03, 0),
    "global_max_pool": ("h = GlobalMaxPool(b)", 0.05, 0),
    "average_pool": ("h = AveragePool<kernel_shape = [2, 3], strides = [2, 1]>(a)", 0.012, 1),
    "padded_average": ("h = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a)", 0.012, 1),
    "counted_padding": ("h = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(a)", 0.012, 1),
    "global_average": ("h = GlobalAveragePool(a)", 0.008, 1),
    "reduce_mean": ("h = ReduceMean<keepdims = 0>(a, last_two)", 0.008, 1),
    "sigmoid": ("h = Sigmoid(a)", 1 / 256, 0),
    "swish": ("t = Sigmoid(b) h = Mul(b, t)", 0.03, 0),
    "hard_swish": ("h = HardSwish(b)", 0.03, 0),
    "leaky_relu": ("h = LeakyRelu<alpha = 0.1>(a)", 0.02, 0),
    "gelu_tanh": ("t = Gelu(a) h = Tanh(t)", 0.008, 0),
    "relu6": ("t = Add(a, b) h = Clip(t, nought, six)", 0.04, 1),
    "transpose_reshape": ("t = Transpose<perm = [0, 3, 1, 2]>(a) h = Flatten(t)", 0.04, 0),
    "split": ("t, u = Split<axis = 1, num_outputs = 2>(a) h = Add(t, u)", 0.05, 1),
    "slice": ("h = Slice(a, ones, fives, last_two)", 0.02, 0),
    "pad": ("h = Pad(a, pads)", 0.03, 0),
    "pad_off_the_grid": ("h = Pad(a, pads, six)", 0.05, 0),
    "upsample": ('h = Resize<mode = "nearest">(a, , twice)', 0.02, 0),
    "resize_by_a_half": ('h = Resize<mode = "nearest">(a, , a_half_more)', 0.02, 0),
    "strided_slice": ("h = Slice(a, ones, nines, last_two, steps)", 0.02, 0),
    "reflect": ('h = Pad<mode = "reflect">(a, pads)', 0.02, 0),
    "gather": ("h = Gather<axis = 1>(a, steps)", 0.02, 0),
    "empty_windows": ("e = MaxPool<kernel_shape = [2, 2], dilations = [7, 1], pads = [1, 1, 1, 1]>(a) t = MaxPool<kernel_shape = [2, 2], pads = [0, 1, 0, 1]>(a) h = Concat<axis = 2>(e, t)", 0.05, 0),
    "wide_stride": ("h = AveragePool<kernel_shape = [2, 4], strides = [4, 4]>(a)", 0.012, 1),
    "wide_depthwise": ("k = DequantizeLinear<axis = 0>(taps, scales) h = Conv<group = 4, strides = [4, 5]>(a, k)", 0.02, 1),
    "transposed": ("k = DequantizeLinear<axis = 1>(spread, scales) h = ConvTranspose<strides = [2, 2]>(a, k, scales)", 0.05, 1),
    "sum": ("h = Sum(a, b)", 0.07, 1),
    "depth_to_space": ("h = DepthToSpace<blocksize = 2>(a)", 0.02, 0),
    "softmax": ("h = Softmax(b)", 1 / 256, 1),
    "softmax_of_channels": ("h = Softmax<axis = 1>(a)", 1 / 255, 1),
}  # fmt: skip


def between_quantizers(nodes, step, dtype, shape=(1, 4, 6, 8), **others):
    shift, name, rng = 128 * (dtype == np.uint8), name_of(dtype), np.random.default_rng(0)
    model = parse(f"""({name}{list(shape)} x, {name}{list(shape)} w) => ({name} y) {{
        a = DequantizeLinear(x, s1, z1) b = DequantizeLinear(w, s2, z2) {nodes}
        y = QuantizeLinear(h, s3, z3) }}""")
    stored = {
        "s1": np.float32(0.02), "s2": np.float32(0.047), "s3": np.float32(step),
        "z1": dtype(shift - 28), "z2": dtype(shift + 9), "z3": dtype(shift - (128 if "Softmax" in nodes else 40)),
        "row": rng.standard_normal((4, 1, 1), np.float32), "nought": np.float32(0), "six": np.float32(6),
        "last_two": np.int64([2, 3]), "ones": np.int64([1, 1]), "fives": np.int64([5, 5]),
        "pads": np.int64([0, 0, 1, 2, 0, 0, 0, 1]), "twice": np.float32([1, 1, 2, 2]),
        "a_half_more": np.float32([1, 1, 1.5, 1.5]), "nines": np.int64([9, 9]), "steps": np.int64([3, 2]),
        "taps": rng.integers(-127, 128, (4, 1, 2, 2), np.int8), "spread": rng.integers(-127, 128, (4, 4, 2, 2), np.int8),
        "scales": np.float32([0.003, 0.004, 0.005, 0.006]),
    } | others  # fmt: skip
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), n) for n, x in stored.items() if n in used
    )
    model.graph.output[0].ClearField("type")
    feeds = {name: (rng.integers(-128, 128, shape) + shift).astype(dtype) for name in "xw"}
    return onnx.shape_inference.infer_shapes(model), feeds


def assert_within(steps, lowered, feeds, expected):
    for [actual] in results(lowered, feeds):
        errors = abs(actual.astype(int) - expected)
        assert actual.dtype == expected.dtype and errors.max() <= steps
        assert errors.mean() <= 0.15  # Ties may go the other way, and nothing else.


def assert_all_on_the_npu(path):
    command = [needs("vela"), path, "--accelerator-config", "ethos-u55-128"]
    done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True)
    assert re.search(r"NPU operators = \d+ \(100\.0%\)", done.stdout), done.stdout + done.stderr


@pytest.mark.parametrize("dtype", quick_share([np.int8, np.uint8], 2))
@pytest.mark.parametrize("kind", STEPS)
def test_each_step_is_integer_and_near(kind, dtype):
    nodes, step, steps = STEPS[kind]
    model, feeds = between_quantizers(nodes, step, dtype)
    lowered, [expected] = onnx_norm.lower(model, "tosa", forbid="float"), run_ort(model, **feeds)
    assert len(np.unique(expected)) > 2
    assert_within(steps, lowered, feeds, expected)
    assert ("rescale" in codes(lowered.report.changes)) == bool(steps)


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.parametrize("kind", [kind for kind in STEPS if "dilations" not in STEPS[kind][0]])
def test_vela_takes_each_step(kind, tmp_path):
    needs("tosa-translate")
    model, _ = between_quantizers(*STEPS[kind][:2], np.uint8)
    onnx_norm.lower(model, "tosa", forbid="float").save(tmp_path / "m.tosa", flatbuffer=True)
    assert_all_on_the_npu(tmp_path / "m.tosa")


TIES = {
    "add": ("h = Add(a, b)", 2**-4),
    "mul": ("h = Mul(a, b)", 2**-6),
    "prelu": ("h = PRelu(a, half)", 2**-5),
    "average_pool": ("h = AveragePool<kernel_shape = [2, 2]>(a)", 2**-5),
    "padded_average": ("h = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 1, 1]>(a)", 2**-5),
    "depthwise": ("k = DequantizeLinear(taps, half) h = Conv<group = 4>(a, k)", 2**-1),
}


def with_ties(kind):
    """Its scales are powers of two, so ONNX Runtime's floats are exact."""
    nodes, step = TIES[kind]
    scales = {"s1": np.float32(2**-5), "s2": np.float32(2**-4), "half": np.float32(0.5)}
    return between_quantizers(nodes, step, np.int8, **scales)


@pytest.mark.parametrize("kind", TIES)
def test_ties_go_to_even(kind):
    model, feeds = with_ties(kind)
    lowered = onnx_norm.lower(model, "tosa", forbid="float")
    assert_within(0, lowered, feeds, run_ort(model, **feeds)[0])


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.parametrize("kind", TIES)
def test_vela_takes_ties_to_even(kind, tmp_path):
    needs("tosa-translate")
    lowered = onnx_norm.lower(with_ties(kind)[0], "tosa", forbid="float")
    lowered.save(tmp_path / "m.tosa", flatbuffer=True)
    assert_all_on_the_npu(tmp_path / "m.tosa")


@pytest.mark.parametrize("length", [1, 31, 1000, 65535])
def test_softmax_of_flat_peaked_and_random_rows(length):
    model, feeds = between_quantizers("h = Softmax(b)", 1 / 256, np.int8, (5, length))
    feeds["w"][:4] = np.int8([[127], [-128], [-60], [-128]])
    feeds["w"][2:4, 0] = 127  # One peak, over many equal terms whose roundings add up.
    lowered = onnx_norm.lower(model, "tosa", forbid="float")
    assert_within(1, lowered, feeds, run_ort(model, **feeds)[0])


def test_a_softmax_is_accurate_beside_one():
    nodes = "t = Softmax(b) u = Mul(t, six) h = Sub(six, u)"
    model, feeds = between_quantizers(nodes, 2e-5, np.int8, (50, 2))
    feeds["w"][:, 0], feeds["w"][:, 1] = 127, np.arange(-128, -78)
    [expected] = run_ort(model, **feeds)
    assert len(np.unique(expected)) > 10
    assert_within(1, onnx_norm.lower(model, "tosa", forbid="float"), feeds, expected)


def test_what_needs_a_float_is_refused_by_name():
    model, feeds = between_quantizers("t = Add(a, b) [odd] h = Sin(t)", 0.01, np.int8)
    found = refusals(model, "target-type", forbid="float")
    assert ("odd", "Sin") in [(refusal.node, refusal.op_type) for refusal in found]
    assert_within(
        1, onnx_norm.lower(model, "tosa", interface="quantized"), feeds, run_ort(model, **feeds)[0]
    )


def test_a_float_that_only_passes_through_is_refused():
    model = parse("(float[2] x, int8[2] i) => (int8[2] y) { y = Neg(i) }")
    assert [refusal.node for refusal in refusals(model, "target-type", forbid="float")] == ["x"]


@pytest.mark.parametrize("name", quick_share(["cnn_qoperator", "cnn_qdq", "cnn_softmax_qdq"], 3))
def test_deployed_networks_run_on_an_npu(name, command, tmp_path):
    needs("tosa-translate")
    path, flags = (
        DATA / "deployed" / name / "model.onnx",
        ["--interface", "quantized", "--flatbuffer"],
    )
    outputs = ["-o", tmp_path / "m.tosa", "--report", tmp_path / "r.json"]
    assert command(path, "--emit", "tosa", *flags, *outputs, "--verify")[0] == 0
    given, taken = json.loads((tmp_path / "r.json").read_text())["quantization"]
    lowered = onnx_norm.lower(path, "tosa", interface="quantized", forbid="float")
    assert "matmul" not in ops(lowered)
    for feeds, answers in recorded_cases(path.parent):
        limits = np.iinfo(given["type"])
        image = np.rint(feeds["image"] / np.float32(given["scale"])) + given["zero_point"]
        [y] = run_in_arm(
            lowered, {"image": image.clip(limits.min, limits.max).astype(limits.dtype)}
        )
        wanted = np.rint(answers["scores"] / taken["scale"]) + taken["zero_point"]
        assert abs(y - wanted).max() <= 2
    assert_all_on_the_npu(tmp_path / "m.tosa")


def test_flatbuffer_names_and_missing_tools(command, tmp_path, monkeypatch):
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), model := tmp_path / "m.onnx")
    status, _, errors = command(model, "--emit", "tosa", "-o", tmp_path / "text.tosa")
    assert status == 0 and "warning[file-name]" in errors and "--flatbuffer" in errors
    with monkeypatch.context() as patch:
        patch.setitem(os.environ, "PATH", str(tmp_path))
        status, _, errors = command(model, "--emit", "tosa", "--flatbuffer")
    assert status == 2 and "tosa-tools" in errors and not (tmp_path / "m.tosa").exists()
    needs("tosa-translate")
    assert command(model, "--emit", "tosa", "--flatbuffer")[0] == 0
    assert (tmp_path / "m.tosa").read_bytes()[4:8] == b"TOSA"
