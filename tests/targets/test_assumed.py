"""A range is assumed of an index, a mask or a length. Of a number it is stated, or else refused."""

import numpy as np
import pytest

import onnx_norm
from onnx_norm.results import premises_of
from tests.consumers import named_ranges, run_on
from tests.support import DATA, assert_same, codes, normalized, op_types, parse, refusals, run_ort
from tests.tools import needs_consumer

STORED = """<int64 zero = {0}, int64 one = {1}, int64 four = {4}, int64 prime = {1000003},
    int64[1] first = {0}, int64[1] second = {1}, float[4] table = {1, 2, 3, 4}, float unit = {1},
    float small = {1e-9}, float low = {-10000}>"""
LOOP = """Loop(four, "", n) <body = b (int64 i, bool go, int64[4] c) => (bool on, int64[4] c)
    { on = Identity(go) }>"""
POSITIONS = "s = Shape(x) size = Squeeze(s) r = Range(zero, size, one)"
# Each computes `y` of this type from the int64 input `n` and the float input `x`.
NUMBERS = {
    "echoed": ("int64", "y = Identity(n)"),
    "carried": ("int64", f"y = {LOOP}"),
    "cast": ("float", "y = Cast<to = 1>(n)"),
    "tested": ("bool", "y = Cast<to = 9>(n)"),
    "factor": ("float", "f = Cast<to = 1>(n) y = Mul(x, f)"),
    "angle": ("float", "f = Cast<to = 1>(n) y = Sin(f)"),
    "logit": ("float", "f = Cast<to = 1>(n) y = Softmax(f)"),
    "small_logit": ("float", "f = Cast<to = 1>(n) g = Mul(f, small) s = Add(x, g) y = Softmax(s)"),
    "hashed": ("float", "i = Mod(n, four) y = Gather(table, i)"),
    "clipped": ("float", "i = Clip(n, zero, one) y = Gather(table, i)"),
    "scaled": ("float", "f = Cast<to = 1>(n) s = Mul(f, small) i = Cast<to = 7>(s) y = Gather(x, i)"),
    "compared": ("float", "c = Equal(n, four) y = Where(c, x, table)"),
    "signed": ("float", "c = Less(n, zero) y = Where(c, x, table)"),
    "mask_and_echo": ("int64", "c = Cast<to = 9>(n) y = Where(c, n, one)"),
}  # fmt: skip
ROLES = {
    "index": ("float", "i = Mul(n, four) j = Sub(i, n) y = Gather(x, j)"),
    "wrapped_index": ("float", "c = Less(n, zero) j = Add(n, four) i = Where(c, j, n) y = Gather(x, i)"),
    "mask": ("float", "c = Cast<to = 9>(n) y = Where(c, x, low)"),
    "padding": ("float", "c = Equal(n, zero) d = Not(c) f = Cast<to = 1>(d) y = Mul(x, f)"),
    "added_mask": ("float", "f = Cast<to = 1>(n) g = Sub(unit, f) h = Mul(g, low) s = Add(x, h) y = Softmax(s)"),
    "counted_mask": ("float", "c = CumSum(n, zero) i = Sub(c, one) y = Gather(x, i)"),
    "length": ("float", f"{POSITIONS} c = Less(r, n) y = Where(c, x, low)"),
    "carried_mask": ("float", f"m = {LOOP} k = Cast<to = 9>(m) y = Where(k, x, low)"),
}  # fmt: skip


def model_of(dtype, body):
    return parse(f"(int64[4] n, float[4] x) => ({dtype}[4] y) {STORED} {{ {body} }}")


def ranges_named_for(model, **options):
    with pytest.raises(onnx_norm.RefusedError) as refused:
        onnx_norm.normalize(model, "openvino", **options)
    assert codes(refused.value.report.refusals) == ["target-type"]
    return named_ranges(refused.value.report)


@pytest.mark.parametrize("name", NUMBERS)
def test_a_number_needs_the_range_that_the_refusal_names(name):
    model = model_of(*NUMBERS[name])
    ranges = ranges_named_for(model)
    assert list(ranges) == ["n"]
    assert not premises_of(onnx_norm.normalize(model, "openvino", ranges=ranges)).assumed.inputs


@pytest.mark.consumers
@pytest.mark.parametrize("name", ["echoed", "cast", "tested", "hashed", "clipped", "compared"])
def test_it_is_right_at_the_ends_of_that_range(name):
    needs_consumer("openvino")
    model = model_of(*NUMBERS[name])
    ranges = ranges_named_for(model)
    feeds = {"n": np.int64([*ranges["n"], 4, 0]), "x": np.float32([5, 6, 7, 8])}
    result = onnx_norm.normalize(model, "openvino", ranges=ranges)
    assert_same(run_on("openvino", result.model, [feeds])[0], run_ort(model, **feeds))


@pytest.mark.parametrize("name", ROLES)
def test_an_index_a_mask_or_a_length_needs_no_flag(name):
    result = normalized(model_of(*ROLES[name]), target="openvino")
    assert list(premises_of(result).assumed.inputs) == ["n"]


@pytest.mark.parametrize(
    ("port", "use", "is_number"),
    [
        ("attention_mask", "factor", False),
        ("positionIds", "angle", False),
        ("seq_lens", "signed", False),
        ("attention_mask", "echoed", True),
        ("length", "cast", True),
        ("deposit", "factor", True),
        ("content_length", "factor", True),
        ("time_step", "factor", True),
        ("position", "angle", True),
    ],
)
def test_a_name_decides_only_what_the_graph_leaves_open(port, use, is_number):
    dtype, body = NUMBERS[use]
    model = parse(
        f"(int64[4] {port}, float[4] x) => ({dtype}[4] y) {STORED} {{ {body.replace('(n', f'({port}')} }}"
    )
    if is_number:
        assert list(ranges_named_for(model)) == [port]
    else:
        assert port in premises_of(normalized(model, target="openvino")).assumed.inputs


def test_the_lengths_of_a_cache_need_no_flag():
    result = onnx_norm.normalize(DATA / "deployed" / "decoder_step" / "model.onnx", "openvino")
    assert (
        not premises_of(result).assumed.to_state and premises_of(result).assumed.size >= 2**24 - 1
    )


def test_one_refusal_names_every_range_for_a_shell():
    model = parse(
        """(int64[N] "a b", int64[N] "c;d", int64[N] e) => (int64[N] y, int64[N] e) { y = Div("a b", "c;d") }"""
    )
    ranges = ranges_named_for(model)
    assert set(ranges) == {"a b", "c;d", "e"}
    assert not onnx_norm.normalize(model, "openvino", ranges=ranges).report.warnings


def test_a_stated_range_that_is_too_wide_gets_a_narrower_one():
    model = model_of("int64", "y = Mul(n, prime)")
    assert ranges_named_for(model, ranges={"n": (0, 10**6)}) == {"n": (0, 2047)}


def test_allowing_overflow_leaves_a_warning():
    report = normalized(model_of(*NUMBERS["echoed"]), target="openvino", allow=["overflow"]).report
    assert "'n' lies in -2147483647:2147483647" in report.warnings[0].reason


def test_a_size_that_becomes_a_large_number():
    graph = "(float[{}] x) => (int64[1] y) <int64 k = {{1000003}}> {{ s = Shape(x) y = Mul(s, k) }}"
    model = parse(graph.format("N"))
    assert ranges_named_for(model) == {"N": (0, 2047)}
    assert not onnx_norm.normalize(model, "openvino", ranges={"N": (0, 2047)}).report.warnings
    [refusal] = refusals(parse(graph.format("?")), "target-type", target="openvino")
    assert "no dynamic dimension is over 2047" in refusal.reason and "--range" not in refusal.remedy


def test_a_quotient_of_sizes_is_exact_if_it_is_a_result():
    model = parse("(bool[N] x) => (int64[1] y) <int64 k = {3}> { s = Shape(x) y = Div(s, k) }")
    result = normalized(model, target="openvino")
    assert not result.report.warnings and "Sub" in op_types(result.model)
    assert_same(run_ort(result.model, x=np.zeros(2**25 + 3, bool)), [np.int64([(2**25 + 3) // 3])])


def test_a_kernel_that_needs_finite_values_is_refused_if_nothing_replaces_it(tmp_path):
    (target := tmp_path / "finite.toml").write_text(
        'version = 2\nunlisted = "fail"\n[operators]\nReduceMax = [{ finite_only = true }]'
    )
    model = parse("(float[2, 2] x) => (float[1, 1] y) { y = ReduceMax(x) }")
    with pytest.raises(onnx_norm.RefusedError, match="NaN or infinite") as refused:
        onnx_norm.normalize(model, target)
    proved = onnx_norm.normalize(model, target, ranges=named_ranges(refused.value.report))
    assert not proved.report.warnings
    allowed = normalized(model, target=target, allow=["nonfinite"])
    assert "NaN or infinity reaches ReduceMax" in allowed.report.warnings[0].reason


@pytest.mark.parametrize(
    ("operand", "low", "stays"),
    [("Neg(x)", -1, True), ("Sqrt(x)", 0, True), ("Sqrt(x)", -1, False), ("Div(x, x)", 0, False)],
)
def test_a_kernel_stays_if_its_operand_is_proved_finite(operand, low, stays):
    model = parse(f"(float[2] x) => (float[2] y) {{ z = {operand} s = Tanh(z) y = Relu(s) }}")
    result = onnx_norm.normalize(model, "openvino", ranges={"x": (low, 9)})
    assert ("Relu" in op_types(result.model)) == stays


def test_an_infinity_does_not_survive_as_a_double():
    model = parse("(float[2] x) => (double[2] y) { y = Cast<to = 11>(x) }")
    assert "--range x=" in refusals(model, "target-form", target="openvino")[0].remedy


@pytest.mark.parametrize(
    "graph",
    [
        "(int64[2] n) => (int64[2] n) {}",
        "() => (int64 y) { y = Constant<value_int = 4294967301>() }",
    ],
)
def test_an_integer_that_nothing_computes_with_is_cut_too(graph):
    [refusal] = refusals(parse(graph), "target-type", target="openvino")
    assert "--allow overflow" in refusal.remedy


def test_the_bound_of_a_slice_is_an_index():
    model = parse(
        "(float[3] x, int64[1] n) => (float[N] y) <int64[1] a = {0}> { y = Slice(x, a, n) }"
    )
    assert list(premises_of(normalized(model, target="openvino")).assumed.inputs) == ["n"]


# Each is valid for any value of the int64 `n`.
UNBOUNDED = {
    "slice": "e = Unsqueeze(n, first) y = Slice(x, second, e)",
    "window": f"{POSITIONS} c = Less(r, n) y = Where(c, x, low)",
    "padding_id": "c = Equal(n, zero) y = Where(c, low, x)",
    "one_hot": "i = Unsqueeze(n, first) h = OneHot(i, four, ends) y = Squeeze(h, first)",
    "band": "r = Unsqueeze(x, second) m = Mul(r, x) t = Trilu<upper = 0>(m, n) y = MatMul(t, x)",
    "turns": """go = Less(zero, one) y = Loop(n, go, x) <body = b (int64 i, bool on, float[4] c)
        => (bool more, float[4] d) { d = Add(c, c) more = Less(i, four) }>""",
}


@pytest.mark.parametrize("consumer", ["ort", pytest.param("openvino", marks=pytest.mark.consumers)])
@pytest.mark.parametrize("name", UNBOUNDED)
def test_an_input_that_may_mean_no_limit_saturates(name, consumer):
    needs_consumer(consumer)
    stored = STORED.replace("<", "<float[2] ends = {0, 1}, ")
    model = parse(f"(int64 n, float[4] x) => (float[N] y) {stored} {{ {UNBOUNDED[name]} }}")
    result = normalized(model, target="openvino")
    assert "input 'n' saturates" in str(result.report.changes)
    values = [2**63 - 1, 2**32 + 2, 2**32, 2**31, 2] + [-(2**32), -1] * (name != "turns")
    feeds = [{"n": np.array(n, np.int64), "x": np.float32([5, 6, 7, 8])} for n in values]
    for given, found in zip(feeds, run_on(consumer, result.model, feeds), strict=True):
        assert_same(found, run_ort(model, **given))


@pytest.mark.consumers
@pytest.mark.parametrize(
    ("dtype", "port", "body"),
    [
        ("int64", "max_seq_len", "e = Min(second, max_seq_len) y = Slice(x, first, e)"),
        ("uint64", "id", "c = Cast<to = 9>(id) y = Where(c, x, low)"),
    ],
)
def test_a_named_length_and_an_unsigned_id_saturate(dtype, port, body):
    needs_consumer("openvino")
    model = parse(f"({dtype}[1] {port}, float[4] x) => (float[N] y) {STORED} {{ {body} }}")
    feeds = {port: np.array([2**40], dtype), "x": np.float32([5, 6, 7, 8])}
    found = run_on("openvino", normalized(model, target="openvino").model, [feeds])[0]
    assert_same(found, run_ort(model, **feeds))


@pytest.mark.consumers
def test_a_difference_of_large_inputs_does_not_saturate():
    needs_consumer("openvino")
    model = parse(
        """(float[3] x, int64[1] now, int64[1] then) => (float[N] y) <int64[1] a = {0}>
        { age = Sub(now, then) y = Slice(x, a, age) }"""
    )
    feeds = {"x": np.float32([1, 2, 3]), "now": np.int64([2**40 + 2]), "then": np.int64([2**40])}
    found = run_on("openvino", normalized(model, target="openvino").model, [feeds])[0]
    assert_same(found, [np.float32([1, 2])])


def test_a_clamp_of_unsigned_values_is_no_clamp_of_an_index():
    model = parse("""(uint8[3] x) => (uint8[3] y) <uint8 low = {1}, uint8 high = {5}> {
        a = Max(x, low) y = Min(a, high) }""")
    result = onnx_norm.normalize(model, "openvino").model
    assert run_ort(result, x=np.uint8([0, 3, 200]))[0].tolist() == [1, 3, 5]
