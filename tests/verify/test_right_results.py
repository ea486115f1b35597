"""The verifier must pass right results, and say so when it cannot tell."""

import numpy as np
import onnx
import pytest

import onnx_norm
from tests.support import DATA, parse, quick_share

STRESS = DATA / "stress"
BRANCH = "then_branch = a () => (int32[16] p) { p = Div(x, z) }, else_branch = b () => (int32[16] q) { q = Mod(x, z) }"

RIGHT = {
    "divisor-is-a-difference": "(int32[32] x, int32[32] z) => (int32[32] y) { d = Sub(x, z) y = Div(x, d) }",
    "divisor-in-a-branch": f"(bool c, int32[16] x, int32[16] z) => (int32[16] y) {{ y = If(c) <{BRANCH}> }}",
    "nan-before-max": "(float[4, 9] x) => (float[4, 1] y) <int64[1] a = {1}> { l = Log(x) y = ReduceMax(l, a) }",
    "nan-before-pool": "(float[1, 1, 6, 6] x) => (float[1, 1, 5, 5] y) { l = Sqrt(x) y = MaxPool<kernel_shape = [2, 2]>(l) }",
    "size-under-a-window": "(float[1, 2, N] x) => (float[1, 2, M] y) { y = MaxPool<kernel_shape = [4], strides = [4]>(x) }",
    "nan-before-argmax": "(float[4, 9] x) => (int64[1, 9] y) { l = Asin(x) y = ArgMax(l) }",
    "rounding-before-floor": "(float[256] x) => (float[256] y) { l = Log(x) e = Exp(l) y = Floor(e) }",
    "rounding-before-cast": "(float[256] x) => (int32[256] y) { t = Tanh(x) y = Cast<to = 6>(t) }",
    "rounding-before-a-size": "(float[64] x) => (int64[1, N] y) { l = Log(x) e = Exp(l) c = Equal(e, x) y = NonZero(c) }",
    "sum-cancels": "(float[999] x) => (float[1] y) { m = ReduceMean(x) d = Sub(x, m) y = ReduceSum(d) }",
    "difference-cancels": "(float[64] x) => (float[64] y) <float k = {1}> { s = Sin(x) c = Cos(x) a = Mul(s, s) b = Mul(c, c) t = Add(a, b) d = Sub(t, k) y = Add(d, x) }",
    "half-overflows": "(float16[64] x) => (float16[64] y) { t = Mul(x, x) y = Div(t, x) }",
    "cast-out-of-range": "(float[64] x) => (uint8[64] y) { y = Cast<to = 2>(x) }",
    "integer-sum-overflows": "(int32[64] x) => (int32[1] y) { y = ReduceSum(x) }",
    "sum-in-a-mean-overflows": "(uint32[4, 4] x) => (uint32[1, 1] y) { y = ReduceMean(x) }",
    "tiny-scale": "(float[64] x, float s, int8 z) => (int8[64] y) { y = QuantizeLinear(x, s, z) }",
    "twiddles": "(float[1, 10, 1] x) => (float[1, 10, 2] y) { y = DFT(x) }",
    "cubic-weights": """(float[1, 1, 4, 4] x) => (float[1, 1, 9, 10] y)
        <int64[4] n = {1, 1, 9, 10}> { y = Resize<mode = "cubic">(x, "", "", n) }""",
    "shift": '(uint32[64] x, uint32[64] z) => (uint32[64] y) { y = BitShift<direction = "LEFT">(x, z) }',
    "noise": "(float[64] x) => (float[64] y) { n = RandomNormalLike(x) y = Add(x, n) }",
    "draws": "(float[2, 5] x) => (float[2, 5] y) { p = Sigmoid(x) y = Bernoulli(p) }",
    "declared-for-some-inputs": "(float[3] x, bool[3] c) => (float[2] y) { y = Compress(x, c) }",
    "packed-input": "(int4[7] x) => (float[7] y) { y = Cast<to = 1>(x) }",
    "size-from-an-input": "(float[2] x, int64[1] n) => (float[N] y) { y = Tile(x, n) }",
}  # fmt: skip
NOT_ON_ONNX_MLIR = {"twiddles", "packed-input", "noise", "draws"}


@pytest.mark.parametrize("to", [None, "linalg"])
@pytest.mark.parametrize("name", quick_share(RIGHT, 6))
def test_a_right_result_passes(name, to):
    model = parse(RIGHT[name], 21)
    target = "portable" if name in NOT_ON_ONNX_MLIR else "onnx-mlir"
    result = onnx_norm.lower(model, to) if to else onnx_norm.normalize(model, target)
    assert (found := onnx_norm.verify(model, result)), str(found)


@pytest.mark.parametrize(
    ("name", "flags", "verdict"),
    [
        ("int_div", "--emit linalg", "Verified"),
        ("int_pow", "--target onnx-mlir", "Verified"),
        ("nan_hides_difference", "", "Verified"),
        ("nan_hides_difference", "--pow cast-exponent", "DIFFERENT"),
    ],
)
def test_models_that_mislead_naive_inputs(name, flags, verdict, command, tmp_path):
    output = tmp_path / ("out.mlir" if "emit" in flags else "out.onnx")
    status, _, said = command(STRESS / f"{name}.onnxtxt", "-o", output, "--verify", *flags.split())
    assert f"{verdict}:" in said and (status == 0) == (verdict == "Verified")


@pytest.mark.parametrize(
    "graph",
    [
        "(float[4] x) => (float[4] y) { e = Exp(x) n = Neg(e) y = Log(n) }",
        "(float[4] x) => (float[4] z, float[4] y) { z = Exp(x) n = Neg(z) y = Log(n) }",
        "(float[4] x) => (int64[1, N] y) { c = Less(x, x) y = NonZero(c) }",
    ],
    ids=["nan", "one-output-of-two", "empty"],
)
def test_a_comparison_that_saw_nothing_is_no_pass(graph):
    found = onnx_norm.verify(parse(graph))
    assert not found and "'y' was NaN, infinite or empty" in found.obstacle
    assert "Give --inputs" in found.obstacle


def test_given_inputs_with_an_undefined_result_get_an_explanation():
    model = parse("(int32[2] x) => (int32[1] y) { y = ReduceSum(x) }")
    found = onnx_norm.verify(model, onnx_norm.lower(model), inputs={"x": [2**31 - 1, 9]})
    assert not found and "ReduceSum at y overflows" in str(found)


def test_random_operators_that_have_no_lowering():
    model = parse(
        """(float[2, 5] x) => (float[2, 5] y, int32[2, 1] c) <float r = {0.5}, bool t = {1}> {
        y = Dropout(x, r, t) c = Multinomial(x) }"""
    )
    found = onnx_norm.verify(model)
    assert found and "random numbers of c, y were compared by distribution" in str(found)


def test_a_changed_interface_is_verified():
    model = parse(
        "(int64[6] x, bfloat16[6] z) => (int64[6] y, bfloat16[6] w) { y = Neg(x) w = Neg(z) }"
    )
    for target, ranges in (("onnx-mlir", {}), ("int32", {"x": (-99, 99)})):
        result = onnx_norm.normalize(model, target, allow=["interface"], ranges=ranges)
        assert (found := onnx_norm.verify(model, result)), str(found)


@pytest.mark.parametrize(
    ("key", "message"),
    [("z", "no such input"), ("y", "name it 'out:y'"), ("in:x", "there is also 'in:x'")],
)
def test_an_unused_array_gets_a_warning(key, message, command, tmp_path):
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), path := tmp_path / "m.onnx")
    np.savez(inputs := tmp_path / "in.npz", **{"x": np.float32([1, 2]), key: np.float32([1, 2])})
    status, _, said = command(path, "--verify", "--inputs", inputs)
    assert status == 0 and "warning" in said and message in " ".join(said.split())


def test_a_long_run_is_stopped(command, tmp_path):
    flags = ["-o", tmp_path / "out.onnx", "--verify", "--timeout", "0.2"]
    status, _, said = command(STRESS / "endless_loop.onnxtxt", *flags)
    assert status == 1 and "Verifying" not in said
    assert "running the original took over 0.2 s. Raise --timeout" in said
