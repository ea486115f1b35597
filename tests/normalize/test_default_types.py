"""A type that the model states, where the node would give a default."""

import numpy as np
import onnx
import pytest

from tests.support import (
    assert_same,
    codes,
    name_of,
    normalized,
    parse,
    refusals,
    run_jit,
    run_ort,
)

X = np.float32([-70, -3.2, -0.6, 0, 4.1, 90])
IDS = np.int64([2**24 + 1, -(2**53) - 1])
HALF = "<float scale = {0.5}>"


def quantized(dtype, scale=0.5):
    return np.clip(np.rint(X / scale), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("opset", [10, 13, 19, 21, 23])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16])
def test_quantize_gives_the_declared_type(dtype, opset):
    graph = f"(float[6] x) => ({name_of(dtype)}[6] y) {HALF} {{ y = QuantizeLinear(x, scale) }}"
    result = normalized(model := parse(graph, opset), target="ort")
    assert ("default-type" in codes(result.report.changes)) == (dtype != np.uint8)
    assert_same(run_ort(result.model, x=X), [quantized(dtype)])
    assert_same(run_jit(model, x=X), [quantized(dtype)])


@pytest.mark.parametrize("size", ["6", "N"])
def test_quantize_with_a_scale_for_each_element(size):
    model = parse(
        f"(float[6] x, float[{size}] s) => (int8[6] y) {{ y = QuantizeLinear<axis = 0>(x, s) }}", 13
    )
    scale = np.float32([0.5, 1, 0.25, 1, 2, 0.5])
    assert_same(run_ort(normalized(model).model, x=X, s=scale), [quantized(np.int8, scale)])


@pytest.mark.parametrize(
    "nodes",
    [
        "q = QuantizeLinear(x, scale) y = Max(q, q)",
        "q = QuantizeLinear(x, scale) s = SequenceConstruct(q) y = ConcatFromSequence<axis = 0>(s)",
        "y = local.Q(x, scale)",
        """c = Constant<value = bool {1}>() y = If(c) <
            then_branch = a () => (p) { p = QuantizeLinear(x, scale) },
            else_branch = b () => (q) { q = QuantizeLinear(x, scale) }>""",
    ],
)
def test_the_declared_type_reaches_back_to_quantize(nodes):
    function = (
        '<domain: "local", opset_import: ["" : 19]> Q (a, b) => (c) {c = QuantizeLinear(a, b)}'
    )
    model = parse(f"(float[6] x) => (int8[6] y) {HALF} {{ {nodes} }}", 19, function)
    assert_same(run_ort(normalized(model).model, x=X), [quantized(np.int8)])


@pytest.mark.parametrize(("annotated", "dtype"), [("int8", np.int8), ("float", np.uint8)])
def test_an_annotation_counts_if_it_is_a_quantized_type(annotated, dtype):
    model = parse(f"""(float[6] x) => (float[6] y) <float scale = {{0.5}}, {annotated}[6] q> {{
        q = QuantizeLinear(x, scale) y = DequantizeLinear(q, scale) }}""")
    assert_same(run_ort(normalized(model).model, x=X), [quantized(dtype) * np.float32(0.5)])


@pytest.mark.parametrize(
    ("result", "nodes"),
    [
        ("int32", "y = QuantizeLinear(x, scale)"),
        ("int8", "q = QuantizeLinear(x, scale) y = Add(q, q)"),
        ("float", "q = QuantizeLinear(x, scale) y = DequantizeLinear(q, scale, zero)"),
    ],
)
def test_quantize_is_refused_if_its_type_is_in_doubt(result, nodes):
    stored = "<float scale = {0.5}, int8 zero = {3}>"
    [refusal] = refusals(
        parse(f"(float[6] x) => ({result}[6] y) {stored} {{ {nodes} }}"), "ambiguous"
    )
    assert refusal.op_type == "QuantizeLinear"


@pytest.mark.parametrize("opset", [19, 21, 23])
def test_dequantize_does_not_overflow_in_the_type_of_its_scale(opset):
    model = parse("(int8[2] q, float16 s) => (float[2] y) { y = DequantizeLinear(q, s) }", opset)
    feeds = {"q": np.int8([127, -3]), "s": np.array(1001, np.float16)}
    assert_same(run_ort(normalized(model).model, **feeds), [np.float32([127127, -3003])], 0)


@pytest.mark.parametrize("window", ["Blackman", "Hamming", "Hann"])
def test_a_window_in_double(window):
    graph = "(int64 n) => (double[N] y) {{ y = {}Window{}(n) }}"
    implied, stated = (parse(graph.format(window, a)) for a in ("", "<output_datatype = 11>"))
    assert_same(run_ort(normalized(implied).model, n=np.array(7)), run_ort(stated, n=np.array(7)))


@pytest.mark.parametrize("kind", ["Normal", "Uniform"])
@pytest.mark.parametrize("call", ["<shape = [64]>()", "Like(x)"])
def test_noise_in_double_has_all_its_digits(kind, call):
    model = parse(f"(float[64] x) => (double[64] y) {{ y = Random{kind}{call} }}")
    [y] = run_ort(normalized(model).model, x=np.zeros(64, np.float32))
    assert (y != y.astype(np.float32)).any()


def test_every_attribute_that_states_a_type_has_been_considered():
    from onnx_norm.passes.repair.default_types import ATTRIBUTES, FOLLOWERS

    found = {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        for name, attribute in schema.attributes.items()
        if not schema.domain and not attribute.required
        if name.endswith("type") and name != "stash_type"
    }
    assert found - {*ATTRIBUTES, *FOLLOWERS} == {"Bernoulli", "EyeLike", "Multinomial", "Optional"}


def joined(start, first, second, result):
    return parse(f"""({first}[2] a, {second}[2] b) => ({result}[4] y) {{
        {start} t = SequenceInsert(s, b) y = ConcatFromSequence<axis = 0>(t) }}""")


@pytest.mark.parametrize(
    "start",
    [
        "e = SequenceEmpty() s = SequenceInsert(e, a)",
        "e = SequenceEmpty() i = Identity(e) s = SequenceInsert(i, a)",
        "e = SequenceEmpty<dtype = 2>() s = SequenceInsert(e, a)",
        "s = SequenceConstruct(a)",
    ],
)
@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        (IDS, IDS + 2, np.int64),
        (np.int32([2**24 + 1, -1]), IDS, np.int64),
        (np.int64([3, -7]), np.float32([0.25, 1e9]), np.float32),
        (np.float16([0.1, 3]), np.float32([1e-9, 7e4]), np.float32),
        (np.float64([0.1, 1e300]), np.float32([0.1, 2]), np.float64),
    ],
)
def test_a_sequence_holds_what_is_put_in_it(start, a, b, dtype):
    model = joined(start, name_of(a.dtype), name_of(b.dtype), name_of(dtype))
    expected = np.concatenate([a, b]).astype(dtype)
    assert_same(run_ort(normalized(model).model, a=a, b=b), [expected], 0)


def test_a_sequence_is_not_widened_after_it_has_rounded():
    start = "c = Cast<to = 10>(b) e = SequenceConstruct(c) s = SequenceInsert(e, a)"
    assert len(refusals(joined(start, "int64", "float", "float"), "ambiguous")) == 1


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_sequence_that_is_an_output_keeps_its_declared_type(dtype):
    model = parse(f"""(int64[2] a) => (seq({name_of(dtype)}[2]) y) {{
        e = SequenceEmpty() y = SequenceInsert(e, a) }}""")
    [found] = run_ort(normalized(model).model, a=IDS)
    assert_same(found, [IDS.astype(dtype)], 0)


def appending(kind):
    return parse(f"""(int64[2] a) => (int64[4] y) <int64 n = {{2}}> {{
        e = SequenceEmpty()
        all = Loop(n, "", e) <body = b (int64 i, bool go, {kind} s) => (bool on, {kind} t) {{
            on = Identity(go) t = SequenceInsert(s, a) }}>
        y = ConcatFromSequence<axis = 0>(all) }}""")


@pytest.mark.parametrize("kind", ["seq(int64[2])", "", "seq(float[2])"])
def test_a_loop_does_not_round_to_the_default(kind):
    model = normalized(appending(kind)).model
    assert_same(run_ort(model, a=IDS), [np.tile(IDS, 2)])
