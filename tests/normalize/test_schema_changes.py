"""The table of schema changes is complete, and each kind of converter keeps the results."""

import itertools

import numpy as np
import onnx
import pytest

from onnx_norm.rewriter.opsets.table import ADDED, CHANGES, TYPES
from tests.support import (
    assert_same,
    at_opset,
    compiled,
    floats,
    normalized,
    parse,
    refusals,
    run_ort,
    run_reference,
)

X = floats(2, 3, 4)


@pytest.fixture
def move(tmp_path):
    return lambda model, opset: normalized(model, target=at_opset(opset, tmp_path)).model


@pytest.fixture
def refusal(tmp_path):
    return lambda model, opset, code="opset": refusals(
        model, code, target=at_opset(opset, tmp_path)
    )[0]


def installed_changes():
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if not s.domain]
    schemas.sort(key=lambda s: (s.name, s.since_version))
    return {
        (new.name, new.since_version): (old, new)
        for old, new in itertools.pairwise(schemas)
        if old.name == new.name
    }


def arguments(schema):
    """All that a signature says, but for the types that each variable allows."""
    found = {(n, a.type, str(a.default_value)) for n, a in schema.attributes.items()}
    for side, formals in (("in", schema.inputs), ("out", schema.outputs)):
        found |= {(side, index, formal.option) for index, formal in enumerate(formals)}
    return found


def test_every_change_is_listed():
    """If a new onnx fails this, read both schemas' texts, and add the change to the table."""
    newest = onnx.defs.onnx_opset_version()
    assert installed_changes().keys() == {key for key in CHANGES if key[1] <= newest}


def test_changes_without_a_converter_are_what_the_table_says():
    for key, (old, new) in installed_changes().items():
        if CHANGES.get(key) is TYPES:
            assert arguments(old) == arguments(new), key
        elif CHANGES.get(key) is ADDED:
            assert arguments(old) < arguments(new), key


@pytest.mark.parametrize(("source", "opset"), [(14, 13), (13, 14)])
def test_a_change_that_is_not_listed_is_refused(source, opset, refusal, monkeypatch):
    monkeypatch.delitem(CHANGES, ("Add", 14))
    model = parse("(float[2] x) => (float[2] y) { y = Add(x, x) }", source)
    assert "Add changed in opset 14" in refusal(model, opset).reason


def on_x(nodes, opset, rank=3):
    """A model of `X`, with some constants at hand."""
    dims = f"[{', '.join('?' * rank)}]" if rank else ""
    constants = """int64[1] last = {-1}, int64[2] ends = {0, -1}, int64[1] one = {1}, int64[1] two = {2},
        int64[2] parts = {1, 3}, int64[0] none = {}, float half = {0.5}, bool no = {0}, bool yes = {1},
        float[3] twice = {1, 1, 2}, int64[3] sizes = {2, 3, 7}, int64 three = {3}, int64 zero = {0}"""
    return parse(f"(float[2, 3, 4] x) => (float{dims} y) <{constants}> {{ {nodes} }}", opset)


NEAREST = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
RESTATED = [
    ("y = Flatten<axis = -1>(x)", 13, 10, 2),
    ("y = Concat<axis = -2>(x, x)", 13, 7, 3),
    ("y = Unsqueeze(x, ends)", 13, 10, 5),
    ("t = Unsqueeze(x, last) y = Squeeze(t, last)", 13, 10, 3),
    ("y = ReduceMean<keepdims = 0>(x, ends)", 18, 10, 1),
    ("y = ReduceSum(x, none)", 13, 12, 3),
    ("y = ReduceSum<noop_with_empty_axes = 1>(x, last)", 13, 12, 3),
    ("y = ReduceL1<noop_with_empty_axes = 1>(x, none)", 18, 17, 3),
    ("y = ReduceMax<noop_with_empty_axes = 1>(x)", 18, 10, 3),
    ("y = Slice(x, one, last, last, one)", 13, 9, 3),
    ("y, i = TopK<axis = -2>(x, two)", 11, 9, 3),
    ("z, y = Split<axis = -1>(x, parts)", 18, 12, 3),
    ("z, y = Split<axis = -2, num_outputs = 2>(x)", 18, 7, 3),
    ("y = Softmax<axis = 0>(x)", 13, 10, 3),
    ("y = Hardmax<axis = -2>(x)", 13, 12, 3),
    ("y = LogSoftmax(x)", 13, 7, 3),
    ("y = Gather<axis = 1>(x, ends)", 13, 10, 3),
    ("y = Pad(x, parts, half, last)", 18, 10, 3),
    ('y = Clip(x, "", half)', 11, 10, 3),
    ("y, mask = Dropout<seed = 1>(x, half, no)", 13, 7, 3),
    ("y, mask = Dropout<ratio = 0.3>(x)", 7, 13, 3),
    ("y = Pow(x, three)", 15, 11, 3),
    ("m = Flatten(x) y = Gemm<transB = 1, beta = 3.0>(m, m)", 13, 7, 2),
    (f'y = Resize<{NEAREST}>(x, "", twice)', 19, 10, 3),
    ('y = Resize(x, "", twice)', 13, 12, 3),
    ('y = Resize(x, "", "", sizes)', 13, 11, 3),
    ("y = Upsample(x, twice)", 9, 10, 3),
    ("y = MaxPool<kernel_shape = [2], dilations = [1], ceil_mode = 0>(x)", 12, 7, 3),
    ("t = Unsqueeze(x, last) y = DFT(t)", 20, 19, 4),
    ("t = Unsqueeze(x, last) y = DFT(t)", 19, 20, 4),
    ('t = Unsqueeze(x, last) y = DFT(t, "", zero)', 20, 17, 4),
]


@pytest.mark.parametrize(("nodes", "source", "opset", "rank"), RESTATED)
def test_restated(nodes, source, opset, rank, move):
    model = on_x(nodes, source, rank)
    result = move(model, opset)
    assert_same(run_ort(result, x=X), run_ort(model, x=X))
    # Neither the checker nor ONNX Runtime holds an old opset to its axes.
    for node in result.graph.node if opset < 11 else ():
        axes = [n for a in node.attribute if a.name in ("axis", "axes") for n in (a.i, *a.ints)]
        assert min(axes, default=0) >= 0


@pytest.mark.parametrize(
    ("nodes", "source", "opset", "words"),
    [
        ("y = Slice(x, one, last, last, two)", 13, 9, "steps"),
        ("y = Squeeze(x, none)", 13, 12, "empty 'axes'"),
        ("y, i = TopK<largest = 0>(x, two)", 11, 10, "largest"),
        ("y = Dropout(x, half, yes)", 13, 11, "training"),
        ("t, mask = Dropout(x) y = Cast<to = 1>(mask)", 10, 12, "mask"),
        ("y = Max(x, half)", 8, 7, "shapes"),
        ('y = Resize(x, "", twice)', 13, 10, "half_pixel"),
        ('y = Pad<mode = "wrap">(x, parts, "", last)', 19, 18, "wrap"),
        ("q = QuantizeLinear(x, twice) y = Cast<to = 1>(q)", 13, 10, "each slice"),
        ("w = Transpose<perm = [1, 0, 2]>(x) y = ConvTranspose<output_shape = [6]>(x, w)", 11, 10, "crop"),
    ],
)  # fmt: skip
def test_refused(nodes, source, opset, words, refusal):
    found = refusal(on_x(nodes, source), opset)
    assert found.node and words in found.reason


def test_a_bound_is_not_rounded_to_fit_an_attribute(refusal):
    model = parse("(double[2] x) => (double[2] y) <double k = {0.1}> { y = Clip(x, k, k) }", 11)
    assert "would round" in refusal(model, 10).reason


@pytest.mark.parametrize("opset", [7, 10])
def test_indices_from_the_end_at_run_time(opset, move):
    model = parse("(float[n] x, int32[4] i) => (float[4] y) { y = Gather(x, i) }", 13)
    result, x, i = move(model, opset), floats(5), np.int32([-5, -1, 0, 4])
    assert_same(run_ort(result, x=x, i=i), [x[i]])
    result.graph.output.add().name = result.graph.node[-1].input[1]
    assert run_ort(result, x=x, i=i)[1].tolist() == [0, 4, 0, 4]


def test_one_hot_from_the_end(move):
    text = """(int64[4] i) => (float[3, 4] y) <int64[1] depth = {3}, float[2] values = {0, 1}>
        { y = OneHot<axis = -2>(i, depth, values) }"""
    [y] = run_ort(move(parse(text, 11), 10), i=np.int64([-4, -1, 1, 3]))
    assert y.T.tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 0, 0]]


def test_operands_of_two_types_keep_the_type_of_their_result(move):
    text = "(int32[2] x, float[2] e) => (float[2] y) { p = Pow(x, e) y = Cast<to = 1>(p) }"
    [y] = run_ort(move(parse(text, 15), 11), x=np.int32([10, 2]), e=np.float32([2.5, 0.5]))
    assert y.tolist() == [316, 1]


@pytest.mark.parametrize(
    ("window", "source", "opset", "alpha"),
    [
        ("HammingWindow", 29, 28, 0.54),
        ("HammingWindow<alpha = 0.75, beta = 0.25>", 29, 17, 0.75),
        ("HammingWindow", 17, 29, 25 / 46),
    ],
)
def test_hamming_coefficients(window, source, opset, alpha, move):
    model = parse(f"() => (float[8] y) <int64 n = {{8}}> {{ y = {window}(n) }}", source)
    expected = alpha - (1 - alpha) * np.cos(2 * np.pi * np.arange(8) / 8)
    assert_same(run_reference(move(model, opset)), [np.float32(expected)])


@pytest.mark.parametrize(
    ("scale", "attributes", "expected"),
    [
        ("float16", "", [2048, 4100]),
        ("float16", "<precision = 1>", [2049, 4099]),
        ("float", "<precision = 10>", [2048, 4100]),
    ],
)
def test_the_precision_of_a_quantization(scale, attributes, expected, move):
    text = f"""(float[2] x, {scale} s) => (int16[2] y) <int16 zero = {{0}}>
        {{ y = QuantizeLinear{attributes}(x, s, zero) }}"""
    s = np.ones((), np.float16 if scale == "float16" else np.float32)
    [y] = run_ort(move(parse(text, 23), 22), x=np.float32([2049, 4099]), s=s)
    assert y.tolist() == expected


def test_a_faulty_scale_is_promoted_on_the_way_up(move):
    text = "(float[2] x, float16 s) => (uint8[2] y) { y = QuantizeLinear(x, s) }"
    x = np.float32([100.51, 101.49])
    assert run_reference(move(parse(text, 21), 23), x=x, s=np.float16(1))[0].tolist() == [101, 101]


def test_faulty_operands_that_become_attributes(move, refusal):
    text = "(int32[2] x) => (int32[2, 1] y) <float[1] a = {AXIS}> { y = Unsqueeze(x, a) }"
    result = move(parse(text.replace("AXIS", "-1"), 13), 10)
    assert run_ort(result, x=np.int32([1, 2]))[0].tolist() == [[1], [2]]
    assert "not integers" in refusal(parse(text.replace("AXIS", "0.5"), 13), 10).reason
    text = (
        """(int32[2] x) => (float[2] y) <float k = {0.5}> { c = Clip(x, k) y = Cast<to = 1>(c) }"""
    )
    assert "promote" in refusal(parse(text, 11), 10).reason


def test_result_types_that_were_attributes(move):
    text = """(float[2] x, float16 s) => (float[2] y) {
        q = QuantizeLinear<output_dtype = 3, precision = 1>(x, s)
        y = DequantizeLinear<output_dtype = 1>(q, s) }"""
    [y] = run_ort(move(parse(text, 23), 10), x=np.float32([-1e6, 127_000]), s=np.float16(1000))
    assert y.tolist() == [-128_000, 127_000]


@pytest.mark.parametrize(("source", "opset", "end"), [(24, 23, 240), (23, 24, np.nan)])
def test_infinity_in_a_type_that_has_none(source, opset, end, move):
    text = "(float[4] x) => (float[4] y) { q = Cast<to = 18>(x) y = Cast<to = 1>(q) }"
    result, x = move(parse(text, source), opset), np.float32([np.inf, -np.inf, np.nan, 2])
    # Runtimes follow one rule in both opsets, so what reaches the Cast is what counts.
    cast = next(n for n in result.graph.node if n.op_type == "Cast" and n.attribute[0].i == 18)
    result.graph.output.add().name = cast.input[0]
    assert_same(run_reference(result, x=x), [np.float32([end, -end, np.nan, 2])] * 2)


def test_a_shift_past_the_width(move):
    text = '(uint32[3] x, uint32[3] n) => (uint32[3] y) { y = BitShift<direction = "LEFT">(x, n) }'
    result = move(parse(text, 28), 22)
    assert result.graph.node[-1].op_type == "Where"
    assert run_reference(result, x=np.uint32([1] * 3), n=np.uint32([31, 32, 33]))[0].tolist() == [
        2**31,
        0,
        0,
    ]


@pytest.mark.parametrize(("source", "opset", "columns"), [(24, 23, 2), (24, 23, 3), (23, 24, 1)])
def test_an_attention_mask_that_is_short(source, opset, columns, move):
    text = f"""(float[1, 1, 3, 4] x, float[3, {columns}] mask) => (float[1, 1, 3, 4] y)
        {{ y = Attention(x, x, x, mask) }}"""
    x, mask = floats(1, 1, 3, 4), floats(3, columns)
    full = (
        mask if source == 23 else np.pad(mask, [(0, 0), (0, 3 - columns)], constant_values=-np.inf)
    )
    weights = np.exp(x @ x.swapaxes(2, 3) / 2 + full)
    expected = weights / weights.sum(-1, keepdims=True) @ x
    assert_same(run_reference(move(parse(text, source), opset), x=x, mask=mask), [expected], 1e-4)


def test_gemm_ignores_a_bias_that_has_no_weight(move):
    text = "(float[2, 2] x, float[2] c) => (float[2, 2] y) { y = Gemm<beta = 0.0>(x, x, c) }"
    result, x = move(parse(text, 29), 28), floats(2, 2)
    assert "c" not in result.graph.node[0].input
    assert_same(run_ort(result, x=x, c=np.float32([np.nan] * 2)), [x @ x])


@pytest.mark.parametrize("way", ["opset 22", "linalg", "tosa"])
def test_a_floored_remainder_has_the_sign_of_the_divisor(way, move):
    numbers = [-np.inf, -4, -1.5, -0.0, 0, 2, 5, np.inf, np.nan]
    a, b = np.float32(list(itertools.product(numbers, numbers))).T.copy()
    model = parse("(float[81] a, float[81] b) => (float[81] y) { y = Mod(a, b) }", 28)
    if way == "opset 22":
        [y] = run_ort(move(model, 22), a=a, b=b)
    else:
        [y] = compiled(model, to=way)({"a": a, "b": b})
    with np.errstate(invalid="ignore"):
        assert_same([y], [np.mod(a, b)])
    assert (np.signbit(y) == np.signbit(b))[~np.isnan(y)].all()


def test_a_function_that_takes_a_graph_is_not_just_relabelled(refusal):
    function = """<domain: "local", opset_import: ["" : 11]> choose <branch> (c, v) => (w) {
        t = If(c) <then_branch: graph = @branch, else_branch: graph = @branch>  w = Softmax(v) }"""
    text = """(bool c, float[2, 3, 4] x) => (float[2, 3, 4] y) {
        y = local.choose<branch = g () => (float k) { k = Constant<value = float {1}>() }>(c, x) }"""
    assert "takes a graph" in refusal(parse(text, 11, function), 13).reason


def test_the_exporter_is_not_blamed_for_the_move(refusal):
    text = """(float[2] x) => (float[2] y) <int64 i = {0}>
        { s = SequenceConstruct(x) t = Identity(s) y = SequenceAt(t, i) }"""
    found = refusal(parse(text, 14), 13, "invalid-model")
    assert "conversion from opset 14 to 13" in found.reason
    assert "export" not in found.remedy.lower()
