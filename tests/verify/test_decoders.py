"""Generated inputs for decoders, and for dimensions that an operator fixes."""

import numpy as np
import onnx
import pytest

import onnx_norm
import onnx_norm.backend
from onnx_norm.analysis.dataflow import behind
from onnx_norm.files.read import working_copy
from onnx_norm.runtimes.programs import ProgramError
from onnx_norm.verification import rounding, runtimes
from onnx_norm.verification.inputs.sizes import fixed_sizes
from onnx_norm.verification.oracle import expanded, flattened
from tests.domains.support import Stored, case, codes, real
from tests.real_decoders import InOnnxRuntime, greedy
from tests.support import floats, parse

GROUPED = """(float[1, new, 128] q, float[1, new, 64] k, int64[1, total] attention_mask,
    float[1, 1, past, size] past_key, float[1, 1, past, size] past_value)
    => (float[1, new, 128] y, float[1, 1, total, size] key, float[1, 1, total, size] value)
    <int64[1] one = {1}, int64 axis = {1}> {
    n = ReduceSum<keepdims = 0>(attention_mask, one) m = Sub(n, one) last = Cast<to = 6>(m)
    s = Shape(attention_mask) t = Gather(s, axis) total = Cast<to = 6>(t)
    [mine] y, key, value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
        (q, k, k, past_key, past_value, last, total) }"""

MERGED = """(int64[b, new] input_ids, float[b, 1, frames, 4] encoder_hidden_states,
    float[b, 1, past, 4] "past_key_values.decoder", float[b, 1, frames, 4] "past_key_values.encoder",
    bool[1] use_cache_branch)
    => (float[b, new, 4] logits, float[b, 1, ?, 4] "present.decoder", float[?, 1, ?, 4] "present.encoder")
    <float[4, 4] table = {1, 2, 3, -4, -1, 0, -2, 3, 2, -3, -2, 1, -3, 1, 0, 0}, int64[1] one = {1}, int64[1] two = {2}> {
    rows = Gather(table, input_ids) x = Unsqueeze(rows, one)
    "present.decoder", "present.encoder", heard = If(use_cache_branch) <
        then_branch = later () => (d1, e1, h1) {
            d1 = Concat<axis = 2>("past_key_values.decoder", x)
            e1 = Constant<value = float[0, 1, 1, 4] {}>()
            h1 = Abs("past_key_values.encoder") },
        else_branch = first () => (d0, e0, h0) {
            d0 = Identity(x) e0 = Neg(encoder_hidden_states) h0 = Relu(e0) }>
    said = ReduceSum<keepdims = 0>("present.decoder", two) sound = ReduceSum<keepdims = 0>(heard, two)
    both = Add(said, sound) wave = Sin(both) logits = Mul(rows, wave) }"""


@pytest.fixture(autouse=True)
def few_extreme_cases(monkeypatch):
    monkeypatch.setattr("onnx_norm.verification.search.MAX_EXTREME_RUNS", 20)


def no_evaluator(*_):
    raise ProgramError("it is too slow for a real model")


def with_weights(graph, opset=20, **shapes):
    model = parse(graph, opset)
    stored = (onnx.numpy_helper.from_array(floats(*s), name) for name, s in shapes.items())
    model.graph.initializer.extend(stored)
    return model


@pytest.mark.parametrize("convert", [onnx_norm.normalize, onnx_norm.lower])
def test_a_cache_whose_head_size_is_a_name(convert):
    found = onnx_norm.verify(model := parse(GROUPED), convert(model))
    assert found, str(found)
    assert "1 token on a cache of 3; 4 tokens on an empty cache" in found.notes[0]


@pytest.mark.parametrize("convert", [onnx_norm.normalize, onnx_norm.lower])
def test_a_merged_decoder(convert):
    found = onnx_norm.verify(model := parse(MERGED), convert(model))
    assert found, str(found)
    assert "cache of 3 with use_cache_branch" in found.notes[0]
    assert "empty cache without use_cache_branch" in found.notes[0]


@pytest.mark.parametrize("changed", ["h1 = Abs", "h0 = Relu"])
def test_a_fault_in_either_branch_shows_on_ordinary_inputs(changed, monkeypatch):
    monkeypatch.setattr("onnx_norm.verification.search.Search.extreme_cases", lambda *_: ())
    other = onnx_norm.normalize(parse(MERGED.replace(changed, f"{changed[:5]}Neg")))
    assert "DIFFERENT" in str(onnx_norm.verify(parse(MERGED), other))


def test_greedy_decoding(tmp_path):
    onnx.save(parse(MERGED), path := tmp_path / "m.onnx")
    ours, theirs = (
        greedy(model, [0, 2], heads=1, head_size=4, encoder_hidden_states=floats(1, 1, 5, 4))
        for model in (onnx_norm.backend.prepare(path), InOnnxRuntime(path))
    )
    decoded = [next(ours) for _ in range(12)]
    assert decoded == [next(theirs) for _ in decoded] and len(set(decoded)) > 2


@pytest.mark.parametrize("is_given", [False, True])
def test_nothing_is_compiled_if_the_original_does_not_run(is_given, monkeypatch):
    monkeypatch.setattr(runtimes.Runtimes, "load", lambda *_: pytest.fail("compiled"))
    result, past = onnx_norm.lower(model := parse(GROUPED)), floats(1, 1, 0, 5)
    result.report.dims["size"] = 5
    feeds = {"q": floats(1, 1, 128), "k": floats(1, 1, 64), "attention_mask": [[1]]}
    inputs = [feeds | {"past_key": past, "past_value": past}] * is_given
    said = onnx_norm.verify(model, result, inputs=inputs).obstacle
    assert "the original does not run" in said and "GroupQueryAttention node. Name:'mine'" in said
    assert is_given or "size=5" in said


@pytest.mark.parametrize(
    ("inputs", "nodes", "weights", "sizes"),
    [
        ("float[a, b] x", "t = Transpose(x) y = MatMul(t, w)", {"w": (11, 2)}, {"a": 11}),
        ("float[?, ?] x", "t = Relu(x) y = MatMul(t, w)", {"w": (11,)}, {"x:1": 11}),
        ("float[a, b] x", "y = Gemm<transB = 1>(x, w)", {"w": (2, 11)}, {"b": 11}),
        ("float[n, c, 3] x", "y = Conv<group = 2>(x, w)", {"w": (2, 5, 1)}, {"c": 10}),
        ("float[n, c, 3] x", "y = ConvTranspose(x, w)", {"w": (11, 5, 1)}, {"c": 11}),
        ("float[a, b] x", "y = Concat<axis = -2>(x, w)", {"w": (2, 11)}, {"b": 11}),
        ("float[a, b] x", "y = LayerNormalization(x, w)", {"w": (11,)}, {"b": 11}),
        ("float[a, b] x", "y = LayerNormalization(x, w)", {"w": (1,)}, {}),
        (
            "float[t, n, i] x, float[d, n, s] h",
            'y = GRU<hidden_size = 9>(x, w, r, "", "", h)',
            {"w": (1, 27, 11), "r": (1, 27, 9)},
            {"i": 11, "d": 1, "s": 9},
        ),
        (
            "float[1, n, 18] x, float[1, h, p, s] k",
            'y, a, b = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, "", "", "", k, k)',
            {},
            {"h": 2, "s": 9},
        ),
        (
            "float[1, n, 64] x, float[1, h, p, s] k, int32[1] last, int32 total",
            "y, a, b = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>"
            '(x, "", "", k, k, last, total)',
            {},
            {"h": 1, "s": 16},
        ),
        (
            "float[1, n, i] x, float[two, 1, h, p, s] k",
            'y, a = com.microsoft.Attention<num_heads = 2>(x, w, c, "", k)',
            {"w": (11, 54), "c": (54,)},
            {"i": 11, "two": 2, "h": 2, "s": 9},
        ),
        (
            "float[1, 2, n, 9] x, float[1, h, p, s] k",
            'y, a, b = Attention(x, x, x, "", k, k)',
            {},
            {"h": 2, "s": 9},
        ),
        ("float[a, b] x", "t = MatMul(x, v) y = MatMul(x, w)", {"v": (3,), "w": (11,)}, {}),
    ],
)
def test_sizes_that_an_operator_fixes(inputs, nodes, weights, sizes):
    model = with_weights(f"({inputs}) => (y) {{ {nodes} }}", 23, **weights)
    assert fixed_sizes(working_copy(model)) == sizes


def test_a_head_size_that_only_an_annotation_gives():
    """Another annotation is wrong, as in onnxruntime-genai's exports."""
    graph = GROUPED.replace("axis = {1}> {", "axis = {1}, float[1, new, 128] r, int64 stale> {")
    nodes = "stale = Constant<value = int64[1] {1}>() n = ReduceSum<keepdims = 0>(attention_mask, stale)"
    graph = graph.replace("n = ReduceSum<keepdims = 0>(attention_mask, one)", nodes)
    graph = graph.replace("[mine]", "r = com.microsoft.QuickGelu(q)").replace("(q, k,", "(r, k,")
    assert (found := onnx_norm.verify(parse(graph))), str(found)


def test_a_fixed_size_is_used():
    model = with_weights("(float[?, ?] x) => (float[?, 2] y) { y = MatMul(x, w) }", w=(11, 2))
    assert onnx_norm.verify(model)


def in_four_bits():
    model = with_weights(
        """(float[n, 256] x) => (float[n, 256] y) {
        t = SimplifiedLayerNormalization(x, g)
        y = com.microsoft.MatMulNBits<K = 256, N = 256, block_size = 256, accuracy_level = 4>(t, w, s)
        }""",
        g=(256,),
        s=(256,),
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(codes("u1", 256, 1, 128), "w"))
    return model


def test_activations_of_8_bits_are_left_out_on_both_sides():
    result = onnx_norm.normalize(model := in_four_bits())
    found = onnx_norm.verify(model, result)
    assert found and "Both sides ran with accuracy_level 0" in found.notes[0], str(found)
    assert "accuracy_level" in {a.name for a in result.model.graph.node[-1].attribute}


@pytest.mark.parametrize("opset", [20, 22, 24])
def test_a_few_noisy_runs_serve_for_many_elements(opset, monkeypatch):
    """Both sides cancel a large term, with other rounding errors."""
    monkeypatch.setattr(runtimes.Runtimes, "_in_evaluator", no_evaluator)
    monkeypatch.setattr("onnx_norm.verification.oracle.MAX_NOISY_RUNS", 3)
    graph = """(float[4, 4096] x) => (float[4, 4096] y) <float c = {%d}> {
        t = Add(x, c) u = Sub(t, c) y = Add(u, x) }"""
    original, inputs = parse(graph % 30000, opset), {"x": floats(4, 4096)}

    def verified(term):
        result = onnx_norm.normalize(parse(graph % term, opset))
        return onnx_norm.verify(original, result, inputs=inputs)

    assert verified(70000)
    assert not verified(7000000)


def test_masked_scores_lend_their_noise_to_no_other():
    graph = """(float[2, 64] x) => (float[2, 192] y) <float low = {-1e9}, float k = {%s}> {
        masked = Add(x, low) kept = Mul(x, k) y = Concat<axis = 1>(masked, masked, kept) }"""
    wrong = onnx_norm.normalize(parse(graph % -2))
    found = onnx_norm.verify(parse(graph % 2), wrong, inputs={"x": floats(2, 64)})
    assert "DIFFERENT" in str(found)


@pytest.mark.parametrize(("tokens", "ends", "requests"), [(7, 4, 3), ("t", "e", "r")])
def test_the_offsets_of_a_packed_batch(tokens, ends, requests):
    graph = f"""(float[{tokens}, 2] x, int32[{ends}] cu_seqlens, float[{requests}, 2, 2] past)
        => (float[{tokens}, 2] y, float[{requests}, 2, 2] state) {{ t = Neg(x)
        y, state = com.microsoft.VarlenCausalConvWithState(t, w, cu_seqlens, "", past) }}"""
    model = with_weights(graph, w=(2, 1, 3))
    assert (found := onnx_norm.verify(model, onnx_norm.lower(model))), str(found)


def test_experts_of_8_bits_multiply_in_float_on_both_sides():
    layer = Stored(codes("u1", 2, 32, 32)), Stored(np.full((2, 32, 2), 0.002, "f4")), None
    sizes = {"k": 1, "expert_weight_bits": 8, "block_size": 16}
    model = case("QMoE", x := real(3, 32), real(3, 2), *layer, *layer, **sizes).model()
    inputs = dict(zip((port.name for port in model.graph.input), (x, real(3, 2)), strict=True))
    found = onnx_norm.verify(model, onnx_norm.lower(model), inputs=inputs)
    assert found, str(found)
    assert found.notes == ["ONNX Runtime ran without prepacking, so QMoE multiplied in float."]


def test_the_instrumented_copies_keep_weights_packed():
    assert expanded(flattened(working_copy(in_four_bits()))).graph[-1].op_type == "MatMulNBits"


def test_weights_get_no_noise():
    flat = onnx_norm.normalize(working_copy(in_four_bits()), expand_domains=True).model
    noisy = rounding.disturbed(flat, double_is_float=False)
    [product] = (node for node in noisy.graph if node.op_type == "MatMul")
    reads = [{v.name for v in behind([x])} for x in product.inputs]
    assert [rounding.SAMPLE in names for names in reads] == [True, False]


@pytest.mark.parametrize("to", ["native", "object"])
def test_compiled_code_is_verified_without_rounded_activations(to):
    model = in_four_bits()
    dims = {
        d.dim_param: 3
        for port in model.graph.input
        for d in port.type.tensor_type.shape.dim
        if d.dim_param
    }
    found = onnx_norm.verify(model, onnx_norm.lower(model, to, dims=dims))
    assert found, str(found)
    assert "So the code that ran was compiled again, with products in float." in found.notes
