"""The rewrites for a consumer with too few bits. They are exact anywhere, and must be so there."""

import numpy as np
import pytest

from onnx_norm.results import premises_of
from tests.consumers import run_on
from tests.support import (
    assert_same,
    bfloat16,
    codes,
    edges,
    floats,
    name_of,
    normalized,
    onnx_type,
    op_types,
    parse,
    refusals,
)
from tests.tools import needs_consumer

each_consumer = pytest.mark.parametrize(
    "consumer", ["ort", pytest.param("openvino", marks=pytest.mark.consumers)]
)
RNG = np.random.default_rng(0)
# Of every magnitude, and the ends.
WORDS = np.int32(
    [*(RNG.integers(-(2**31), 2**31, 300) >> RNG.integers(0, 31, 300)), *edges(np.int32), 2, -2]
)


def run(graph, consumer, **feeds):
    needs_consumer(consumer)
    result = normalized(parse(graph), target="openvino")
    assert not premises_of(result).assumed.inputs
    return run_on(consumer, result.model, [feeds])[0]


@each_consumer
def test_division_and_remainders(consumer):
    a, b = np.broadcast_arrays(WORDS[:, None], WORDS[WORDS != 0])
    b = np.where((a == -(2**31)) & (b == -1), 1, b).astype(np.int32)  # That one is undefined.
    graph = """(int32[M, N] a, int32[M, N] b) => (int32[M, N] q, int32[M, N] floored, int32[M, N] rest) {
        q = Div(a, b) floored = Mod(a, b) rest = Mod<fmod = 1>(a, b) }"""
    quotient = (a.astype(np.int64) - np.fmod(a, b)) // b
    assert_same(
        run(graph, consumer, a=a, b=b), [quotient.astype(np.int32), np.mod(a, b), np.fmod(a, b)]
    )


@each_consumer
def test_sums_products_and_extremes(consumer):
    x = WORDS[:300].reshape(20, 15)
    graph = """(int32[M, N] x) => (int32[M] sum, int32[M] most, int32[M, M] product, int32[M, N] positive)
        <int64[1] a = {1}> {
        sum = ReduceSum<keepdims = 0>(x, a) most = ReduceMax<keepdims = 0>(x, a)
        t = Transpose(x) product = MatMul(x, t) positive = Relu(x) }"""
    assert_same(
        run(graph, consumer, x=x), [x.sum(1, np.int32), x.max(1), x @ x.T, np.maximum(x, 0)]
    )


@each_consumer
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_small_integers_wrap_before_a_cast(dtype, consumer):
    t, x = name_of(dtype), edges(dtype)
    graph = f"({t}[N] x) => (int32[N] y) {{ twice = Add(x, x) square = Mul(twice, x) y = Cast<to = 6>(square) }}"
    assert_same(run(graph, consumer, x=x), [((x + x) * x).astype(np.int32)])


@each_consumer
@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_a_round_trip_through_16_bits_rounds(dtype, consumer):
    with np.errstate(all="ignore"):
        held = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
        held = np.sort(held[np.isfinite(held) & (abs(held) > 1e-37)])
        ties = held[1:] / 2 + held[:-1] / 2
        near = [np.nextafter(ties, np.float32(end)) for end in (np.inf, -np.inf)]
        x = np.concatenate([held, ties, *near, np.float32([65520, 3.4e38, np.inf, np.nan, 0])])
        x = x[~(abs(x) < 1e-37) | (x == 0)]  # Of bfloat16's subnormals, more bits are kept.
        expected = x.astype(dtype).astype(np.float32)
    graph = f"(float[N] x) => (float[N] y) {{ half = Cast<to = {onnx_type(dtype)}>(x) y = Cast<to = 1>(half) }}"
    np.testing.assert_array_equal(run(graph, consumer, x=x)[0], expected)


@each_consumer
@pytest.mark.parametrize(
    "nodes",
    [
        "z = Constant<value = float16 {0}>() h = CastLike(x, z) y = CastLike(h, x)",
        "h = Cast<to = 10>(x) t = Transpose(h) y = Cast<to = 1>(t)",
    ],
)
def test_a_round_trip_in_another_form_rounds(nodes, consumer):
    x = np.float32([1.0001, 2049, 0.1])
    found = run(f"(float[3] x) => (float[3] y) {{ {nodes} }}", consumer, x=x)
    np.testing.assert_array_equal(found[0], x.astype(np.float16))


@each_consumer
@pytest.mark.parametrize("source", [np.float32, np.float64, np.int32])
def test_a_value_cast_to_float16_is_rounded_before_it_decides(source, consumer):
    x = np.array([2049, 2048, 1.9999, -4099]).astype(source)
    graph = f"""({name_of(source)}[4] x) => (float16[4] low, bool[4] same, int32[4] whole) {{
        h = Cast<to = 10>(x) low = Floor(h) top = ReduceMax(h) same = Equal(h, top)
        minus = Neg(h) whole = Cast<to = 6>(minus) }}"""
    h = x.astype(np.float16)
    assert_same(run(graph, consumer, x=x), [np.floor(h), h == h.max(), (-h).astype(np.int32)], 0)


def test_a_cast_to_float16_before_a_product_stays_plain():
    graph = (
        "(float[2, 2] x) => (int64[1, 2] y) { h = Cast<to = 10>(x) p = MatMul(h, h) y = ArgMax(p) }"
    )
    assert "Round" not in op_types(normalized(parse(graph), target="openvino").model)


@each_consumer
def test_infinities_and_nan(consumer):
    x = np.float32([[-np.inf, -np.inf], [np.inf, 1], [-2, -3]])
    graph = "(float[M, N] x, float[2] z) => (float[M, 1] most, float[2] y) <int64[1] a = {1}> { most = ReduceMax(x, a) y = Relu(z) }"
    found = run(graph, consumer, x=x, z=np.float32([np.nan, -1]))
    assert_same(found, [x.max(1, keepdims=True), np.float32([np.nan, 0])])


@each_consumer
@pytest.mark.parametrize("op", ["Greater", "GreaterOrEqual"])
def test_nan_is_not_greater(op, consumer):
    x, z = np.float32([np.nan, 1, np.nan, 2, 1, 0]), np.float32([1, np.nan, np.nan, 1, 1, 1])
    found = run(f"(float[N] x, float[N] z) => (bool[N] y) {{ y = {op}(x, z) }}", consumer, x=x, z=z)
    assert_same(found, [x > z if op == "Greater" else x >= z])


@each_consumer
@pytest.mark.parametrize("shape", ["N", "2, 1, 2, 1, 5, 5, 3"])
@pytest.mark.parametrize(
    "condition",
    [
        "c = Less(x, zero)",
        "d = Greater(x, zero) c = Not(d)",
        "d = Less(x, zero) e = Or(d, d) s = Shape(x) c = Expand(e, s)",
    ],
)
def test_a_choice_of_integers_is_not_rounded(condition, shape, consumer):
    a = WORDS[:300].reshape(-1 if shape == "N" else [int(size) for size in shape.split(",")])
    x, b = a.astype(np.float32) + 0.5, ~a
    graph = f"""(float[{shape}] x, int32[{shape}] a, int32[{shape}] b) => (int32[{shape}] y)
        <float zero = {{0}}> {{ {condition} y = Where(c, a, b) }}"""
    assert_same(run(graph, consumer, x=x, a=a, b=b), [np.where(x < 0, a, b)])


def test_arithmetic_on_shapes_stays_with_a_warning():
    model = parse(
        """(float[N] x) => (float[M] y) <int64 two = {2}>
        { s = Shape(x) half = Div(s, two) y = ConstantOfShape(half) }"""
    )
    result = normalized(model, target="openvino")
    assert op_types(result.model) == ["Shape", "Div", "ConstantOfShape"]
    assert "no dynamic dimension is over 16777215" in result.report.warnings[0].reason


@each_consumer
@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_shifts_of_uint32(direction, consumer):
    x, n = np.broadcast_arrays(WORDS.view(np.uint32)[:, None], np.uint32([*range(34), 2**31]))
    graph = f"""(uint32[M, N] x, uint32[M, N] n) => (uint32[M, N] y, uint32[M, N] z) <uint32 k = {{8}}> {{
        y = BitShift<direction = "{direction}">(x, n) z = BitShift<direction = "{direction}">(x, k) }}"""
    shift = np.left_shift if direction == "LEFT" else np.right_shift
    assert_same(run(graph, consumer, x=x, n=n), [shift(x, n), shift(x, np.uint32(8))])


@each_consumer
def test_the_least_int32_is_true(consumer):
    found = run("(int32[N] x) => (bool[N] y) { y = Cast<to = 9>(x) }", consumer, x=WORDS)
    assert_same(found, [WORDS != 0])


@each_consumer
def test_a_quotient_of_a_product_of_sizes(consumer):
    needs_consumer(consumer)
    model = parse(
        """(bool[H, W] x) => (bool[N] y) <int64 k = {3}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] all = {-1}> {
        s = Shape(x) h = Gather(s, zero) w = Gather(s, one) n = Mul(h, w) end = Div(n, k)
        flat = Reshape(x, all) y = Slice(flat, zero, end) }"""
    )
    result, x = normalized(model, target="openvino").model, np.zeros((5801, 5801), bool)
    assert run_on(consumer, result, [{"x": x}])[0][0].size == x.size // 3


@each_consumer
def test_no_range_is_asked_of_a_number_that_cannot_overflow(consumer):
    """Only the sum can, and the Clip keeps `x` out of that."""
    needs_consumer(consumer)
    model = parse(
        """(int32[N] x, int32[N] cache_position) => (float[N] y) <int32 low = {-9}, int32 high = {9}> {
        near = Clip(x, low, high) a = Cast<to = 7>(near) b = Cast<to = 7>(cache_position)
        sum = Add(a, b) angle = Cast<to = 1>(sum) y = Sin(angle) }"""
    )
    result, positions = normalized(model, target="openvino"), np.arange(len(WORDS), dtype=np.int32)
    assert [*premises_of(result).assumed.inputs] == ["cache_position"]
    found = run_on(consumer, result.model, [{"x": WORDS, "cache_position": positions}])[0]
    assert_same(found, [np.sin(np.float32(WORDS.clip(-9, 9) + positions))], 1e-4)


@each_consumer
@pytest.mark.parametrize("held", [0, 4])
def test_the_length_of_a_shared_cache_needs_no_range(held, consumer):
    needs_consumer(consumer)
    model = parse(
        """(float[2, 1, 8] q, float[2, 2, 5, 4] past, int32[1] n)
        => (float[2, 1, 8] y, float[2, 2, 5, 4] keys, float[2, 2, 5, 4] values) {
        y, keys, values = com.microsoft.DecoderMaskedMultiHeadAttention
            <num_heads = 2, past_present_share_buffer = 1>(q, q, q, , , past, past, n) }"""
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    feeds = {"q": floats(2, 1, 8), "past": floats(2, 2, 5, 4), "n": np.int32([held])}
    found = run_on(consumer, normalized(model, target="openvino").model, [feeds])[0]
    assert_same(found, run_on("ort", model, [feeds])[0], 1e-5)


@each_consumer
def test_a_warped_path_of_dynamic_size_needs_no_range(consumer):
    needs_consumer(consumer)
    model = parse("(float[M, N] x) => (int32[2, K] y) { y = com.microsoft.DynamicTimeWarping(x) }")
    model.opset_import.add(domain="com.microsoft", version=1)
    feeds = [{"x": floats(40, 70)}]
    found = run_on(consumer, normalized(model, target="openvino").model, feeds)[0]
    assert_same(found, run_on("ort", model, feeds)[0])


def test_a_cast_of_a_value_that_no_input_bounds_is_refused():
    model = parse("(float[N] x) => (int64[N] y) { e = Cosh(x) y = Cast<to = 7>(e) }")
    assert "--allow overflow" in refusals(model, "target-type", target="openvino")[0].remedy
    assert codes(normalized(model, target="openvino", allow={"overflow"}).report.changes) == [
        "target-type"
    ]


@pytest.mark.parametrize("target", ["openvino", "webgpu"])
def test_stored_bounds_past_int32_saturate(target):
    model = parse(
        """(int32[1] n, float[3, 3] x) => (int64[1] y, float[M, N] z) <int64 low = {1},
         int64 high = {2147483648}, int64[1] end = {9223372036854775807}, int64[2] starts = {0, 0}> {
        wide = Cast<to = 7>(n) y = Clip(wide, low, high)
        ends = Concat<axis = 0>(wide, end) z = Slice(x, starts, ends) }"""
    )
    feeds = {"n": np.int32([2]), "x": np.eye(3, dtype=np.float32)}
    result = normalized(model, target=target).model
    assert_same(run_on("ort", result, [feeds])[0], [np.int64([2]), feeds["x"][:2]])


@each_consumer
def test_stored_integers_past_int32_are_folded_whole(consumer):
    graph = """(float[2] x) => (float[2] y) <int64[2] k = {4294967296, -8589934592}>
        { f = Cast<to = 1>(k) y = Mul(x, f) }"""
    assert_same(run(graph, consumer, x=np.float32([1, 1])), [np.float32([2**32, -(2**33)])])
