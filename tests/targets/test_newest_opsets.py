"""The operators and the forms of opsets 23 to 29, on consumers that read only older ones."""

import math

import numpy as np
import pytest
from onnx_ir import DataType

from lowering.common.dtypes import BFLOAT16, FLOAT16, LOW_PRECISION_FLOATS, type_name
from lowering.common.formulas.gguf import FORMATS
from tests.lower.test_casts import each, every_value
from tests.support import (
    SIGNED,
    assert_same,
    edges,
    floats,
    name_of,
    quick_share,
    refusals,
    run_reference,
    values,
)
from tests.targets.stand_ins import assert_identical, each_consumer, newest, run_at, sampled

pytestmark = [pytest.mark.sweep, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
static_and_dynamic = sampled("sizes", ["2, 3, 5", "A, B, C"])


def check(place, model, tolerance=None, **feeds):
    assert_same(run_at(place, model, feeds), run_reference(model, **feeds), tolerance)


def skip_without_64_bits(place, *dtypes):
    if place[0] == "openvino" and any(np.dtype(dtype).itemsize == 8 for dtype in dtypes):
        pytest.skip("OpenVINO has no 64-bit arithmetic")


@each_consumer
@each([*(t for t in LOW_PRECISION_FLOATS if t.bitwidth != 6), FLOAT16, BFLOAT16, DataType.FLOAT, DataType.DOUBLE])  # fmt: skip
def test_bit_casts(dtype, place):
    skip_without_64_bits(place, dtype.numpy())
    word = DataType[f"INT{dtype.bitwidth}"]
    if dtype.bitwidth <= 16:
        x = every_value(dtype)
        if dtype == DataType.FLOAT8E8M0 and place[0] == "openvino":
            x = x[1:]  # It flushes subnormal constants, as the least is in float.
    else:
        info = np.finfo(dtype.numpy())
        ends = [info.max, info.smallest_normal, info.smallest_subnormal, 1 - info.epsneg]
        noise = np.frombuffer(np.random.default_rng(0).bytes(2**14), info.dtype)
        x = np.concatenate([noise, edges(info.dtype.type), np.array(ends, info.dtype)])
    real, whole = type_name(dtype), type_name(word)
    model = newest(
        f"""({real}[N] x, {whole}[N] n) => ({whole}[N] bits, {real}[N] y) {{
        bits = BitCast<to = {word.value}>(x) y = BitCast<to = {dtype.value}>(n) }}"""
    )
    plain = x.copy()
    plain[np.isnan(x.astype(float))] = np.nan
    feeds = {"x": plain, "n": x.view(word.numpy())}
    actual = run_at(place, model, feeds, allow={"interface", "nonfinite"})
    assert_identical(actual, [plain.view(word.numpy()), x])


def test_the_bits_of_a_nan_are_not_guessed():
    model = newest("(float[N] x) => (int32[N] y) { y = BitCast<to = 6>(x) }")
    [refusal] = refusals(model, "opset", target="onnx-mlir")
    assert "--allow nonfinite" in refusal.remedy


@each_consumer
@pytest.mark.parametrize("dtype", quick_share(SIGNED, 4))
def test_signed_shifts(dtype, place):
    skip_without_64_bits(place, dtype)
    model = newest(
        """(T[12, 1] x, T[N] n) => (T[12, N] left, T[12, N] right) {
        left = BitShift<direction = "LEFT">(x, n)
        right = BitShift<direction = "RIGHT">(x, n) }""".replace("T[", f"{name_of(dtype)}[")
    )
    check(place, model, x=edges(dtype)[:, None], n=np.arange(-2, 70).astype(dtype))


@each_consumer
@static_and_dynamic
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_running_products(dtype, sizes, place):
    model = newest(
        """(T x, int32 axis) => (T a, T b, T c) <int64 last = {-1}, int64 first = {0}> {
        a = CumProd(x, last)
        b = CumProd<exclusive = 1, reverse = 1>(x, first)
        c = CumProd<reverse = 1>(x, axis) }""".replace("T ", f"{name_of(dtype)}[{sizes}] ")
    )
    x = values(dtype, 2, 3, 5)
    if dtype == np.float32:  # In another order, these overflow.
        x[0, 0] = 1e-30, 1e30, 1e30, 1e-30, 2
    check(place, model, x=x, axis=np.array(-2, np.int32))


@each_consumer
@static_and_dynamic
def test_tensor_scatter(sizes, place):
    rows, columns = ("2, 2, 5", "2, 3, 2") if sizes[0] == "2" else ("A, S, C", "A, B, S")
    model = newest(
        f"""(T x, float[{rows}] u, float[{columns}] v, int64[2] at, int64[2] far) => (T a, T b, T c) {{
        a = TensorScatter(x, u)
        b = TensorScatter(x, u, at)
        c = TensorScatter<axis = 2, mode = "circular">(x, v, far) }}""".replace(
            "T ", f"float[{sizes}] "
        )
    )
    feeds = {"x": floats(2, 3, 5), "u": floats(2, 2, 5), "v": floats(2, 3, 2)}
    feeds |= {"at": np.array([1, 0]), "far": np.array([4, 13])}
    actual = run_at(place, model, feeds, ranges={"far": (0, 1000)})
    assert_identical(actual, run_reference(model, **feeds))


@each_consumer
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@sampled("size", ["4", "N"])
def test_the_mean_of_a_scatter(dtype, size, place):
    """The sums would overflow, and an integer's mean rounds down."""
    model = newest(
        f"""(T[{size}] x, T[6] u) => (T[{size}] a, T[{size}] b) <int64[6] i = {{0, 0, -4, 1, 3, 3}}, int64[6, 1] j = {{2, 2, 2, 0, -1, 1}}> {{
        a = ScatterElements<reduction = "mean">(x, i, u)
        b = ScatterND<reduction = "mean">(x, j, u) }}""".replace("T[", f"{name_of(dtype)}[")
    )
    unit = 1 if dtype == np.int8 else 2e36
    x, u = np.array([127, -3, 100, -128]), np.array([126, 125, 127, -4, -128, -127])
    check(place, model, x=(x * unit).astype(dtype), u=(u * unit).astype(dtype))


@each_consumer
@sampled("name", FORMATS)
def test_packed_weights(name, place):
    elements, size, _ = FORMATS[name]
    model = newest(
        f"""(uint8[{64 * size}] x) => (float[32, {2 * elements}] y) {{
        y = DequantizePacked<format = "{name}", shape = [32, {2 * elements}]>(x) }}"""
    )
    x = np.random.default_rng(0).integers(0, 256, 64 * size, np.uint8)
    [actual], [expected] = run_at(place, model, {"x": x}), run_reference(model, x=x)
    # A consumer may fuse a product with a sum, and flush a subnormal constant.
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-36, strict=True)


@each_consumer
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_functions_keep_their_digits_near_zero(dtype, place):
    skip_without_64_bits(place, dtype)
    model = newest(
        """(T x) => (T a, T b, T c, T d) {
        a = Expm1(x) b = Log1p(x)
        c = SwiGLU<alpha = 0.5>(x, x) d = Erf(x) }""".replace("T ", f"{name_of(dtype)}[N] ")
    )
    x = np.append(edges(dtype), np.array([1e-20, -1e-8, 3e-6, -2e-4, 0.02, 0.7, 3, 5], dtype))
    wide = x.astype(float)
    swish = wide / (1 + np.exp(-0.5 * wide))
    expected = np.expm1(wide), np.log1p(wide), swish * wide, [*map(math.erf, wide)]
    pairs = list(zip(run_at(place, model, {"x": x}), expected, strict=True))
    for got, want in pairs if dtype == np.float64 else pairs[:-1]:  # Other Erfs are not ours.
        np.testing.assert_allclose(got, np.array(want, dtype), 20 * np.finfo(dtype).eps)


@each_consumer
@static_and_dynamic
@pytest.mark.parametrize("grouping", ["bits = 3", "radix = 3, group_size = 5"])
def test_a_body_with_branches(grouping, sizes, place):
    model = newest(
        f"""(uint8[{sizes}] x) => (uint8[D, E, F] packed, uint8[{sizes}] y) <int64 count = {{3}}> {{
        packed = Pack<axis = 1, {grouping}>(x)
        y = Unpack<axis = 1, {grouping}>(packed, count) }}"""
    )
    check(place, model, x=values(np.uint8, 2, 3, 5) % 3)


@each_consumer
@pytest.mark.parametrize(("rows", "count"), [("3", 3), ("M", 3), ("M", 0)])
def test_grouped_products(rows, count, place):
    model = newest(
        f"""(float[{rows}, 4] x, int64[{rows}, 2] g) => (float[{rows}, 2, 5] a, float[{rows}, 2, 5] b) {{
        a = GroupedMatMul(x, w, g, bias) b = GroupedMatMul<transB = 1>(x, v, g) }}""",
        w=floats(3, 4, 5),
        v=floats(3, 5, 4),
        bias=floats(3, 5),
    )
    check(place, model, x=floats(count, 4), g=np.array([[0, 2], [1, 1], [2, 0]])[:count])


@each_consumer
@sampled("length", ["3", "T"])
def test_linear_attention(length, place):
    model = newest(
        """(float[2, T, 4] q, float[2, T, 12] v, float[2, T, 4] gate) => (float[2, T, 12] y, float[2, 4, 2, 3] last, float[2, T, 4, 2, 3] all) {
        y, last, all = LinearAttention<q_num_heads = 2, kv_num_heads = 2, v_num_heads = 4>(q, q, v, "", gate, gate) }""".replace(
            "T,", f"{length},"
        )
    )
    check(place, model, 1e-4, q=floats(2, 3, 4) / 4, v=floats(2, 3, 12), gate=floats(2, 3, 4, seed=1) / 4)  # fmt: skip


@each_consumer
def test_rotary_tables_of_a_dynamic_width(place):
    model = newest(
        """(float[2, 2, 3, 4] x, float[B, S, W] cos, float[B, S, W] sin) => (float[2, 2, 3, 4] y) {
        y = RotaryEmbedding(x, cos, sin) }""",
        23,
    )
    check(place, model, x=floats(2, 2, 3, 4), cos=floats(2, 3, 2), sin=floats(2, 3, 2, seed=1))
