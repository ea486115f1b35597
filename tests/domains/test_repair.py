"""Operators of other domains that stay, and those that cannot be expanded."""

import math

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnx_norm
from onnx_norm.files import long_lists
from tests.domains.support import Stored, case, codes, real, weight
from tests.domains.test_kernels import CASES
from tests.support import assert_same, bfloat16, compiled, normalized, op_types, refusals, run_ort
from tests.tosa.support import check_model


def parse(graph, default=', "" : 17'):
    header = f'<ir_version: 9, opset_import: ["com.microsoft" : 1, "ai.onnx.ml" : 1, "own" : 1{default}]>'
    return onnx.parser.parse_model(f"{header} main {graph}")


def gelu(x):
    x = x.astype(float)
    return x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))


@pytest.mark.parametrize("target", ["portable", "ort"])
def test_a_float_bias_on_halves(target):
    model = parse(
        "(float16[2, 3] x, float[3] b) => (float16[2, 3] y) { y = com.microsoft.BiasGelu(x, b) }"
    )
    result, x, b = normalized(model, target=target).model, real(2, 3, dtype="f2"), real(3)
    assert "BiasGelu" in op_types(result)
    assert_same(run_ort(result, x=x, b=b), [gelu(x + b).astype("f2")])


def test_bfloat16_goes_through_float():
    model = parse("(bfloat16[3] x) => (bfloat16[3] y) { y = com.microsoft.Gelu(x) }")
    result, x = normalized(model, target="ort").model, np.array([-1, 0.5, 1e30], bfloat16)
    assert op_types(result) == ["Cast", "Gelu", "Cast"]
    assert_same(run_ort(result, x=x), [gelu(x).astype(bfloat16)])


def test_a_type_that_no_kernel_holds_is_decomposed():
    model = parse("(double[2] x) => (double[2] y) { y = ai.onnx.ml.Binarizer<threshold = 1.0>(x) }")
    x = np.array([1, 1 + 1e-12])
    assert_same(run_ort(normalized(model, target="ort").model, x=x), [np.array([0.0, 1.0])])


def test_int64_ids_and_a_bool_mask_are_cast():
    good = CASES["EmbedLayerNormalization-normalizations-12"]
    operands = list(good.operands)
    operands[0], operands[7] = operands[0].astype(np.int64), operands[7].astype(bool)
    mixed = case(good.op_type, *operands, results=3, answers=good.expected())
    mixed.assert_right(run_ort(normalized(mixed.model(), target="ort").model, **mixed.feeds))


def test_readers_of_a_kept_operator_are_repaired():
    model = parse(
        "(float[3] x, int64[3] k) => (float[3] y) { g = com.microsoft.Gelu(x) y = Mul(g, k) }"
    )
    result, x, k = normalized(model), real(3), np.int64([1, 2, 3])
    assert not result.report.warnings
    assert_same(run_ort(result.model, x=x, k=k), [np.float32(gelu(x) * k)])


def test_a_model_without_the_default_domain_gets_it():
    model = parse(
        "(float[N, 2] x) => (float[N, 2] y) { y = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x) }",
        "",
    )
    x = real(3, 2)
    assert_same(run_ort(normalized(model, expand_domains=True).model, x=x), [(x - 1) * 2])


def test_in_a_subgraph_and_in_a_function():
    model = parse(
        """(bool c, float[3] x) => (float[3] y) {
        y = If(c) <then_branch = a () => (float[3] t) { t = com.microsoft.Gelu(x) }, else_branch = b () => (float[3] e) { e = own.f(x) }> }
        <domain: "own", opset_import: ["" : 17, "com.microsoft" : 1]> f (v) => (w) { w = com.microsoft.QuickGelu(v) }"""
    )
    result, program = normalized(model, expand_domains=True).model, compiled(model)
    assert "com.microsoft" not in onnx.printer.to_text(result)
    for c in (True, False):
        feeds = {"c": np.array(c), "x": real(3)}
        assert_same(run_ort(result, **feeds), run_ort(model, **feeds))
        assert_same(program(feeds), run_ort(model, **feeds))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("com.microsoft.Attention<num_heads = 1, do_rotary = 1>(x, x)", "attribute 'do_rotary'"),
        (
            'com.microsoft.Attention<num_heads = 1>(x, x, "", "", "", "", n)',
            "operand 'past_sequence_length'",
        ),
        ("com.microsoft.Attention(x, x)", "attribute 'num_heads'"),
        ('com.microsoft.FusedGemm<activation = "Mystery">(x, x)', "activation 'Mystery'"),
        ('ai.onnx.ml.OneHotEncoder<cats_strings = ["a"]>(x)', "strings"),
        ("com.microsoft.MatMulPacked(x)", "no decomposition"),
        (
            "ai.onnx.ml.LinearRegressor<coefficients = [1.0, 2.0, 3.0], targets = 2>(x)",
            "3 coefficients in 2 rows",
        ),
    ],
)
def test_what_is_not_covered_is_refused_by_name(call, named):
    model = parse(f"(float[2, 2] x, int32 n) => (float[2, 2] y) {{ y = {call} }}")
    [refusal] = refusals(model, "unsupported-operator", target="onnx-mlir")
    assert named in refusal.reason


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("com.microsoft.Attention<num_heads = 0>(x, x)", "invalid-model"),
        ("com.microsoft.Attention<num_heads = 2.0>(x, x)", "unsupported-operator"),
        ("com.microsoft.Attention<num_heads = 1, qkv_hidden_sizes = [1, 1]>(x, x)", "invalid-model"),
        ("ai.onnx.ml.SVMRegressor<coefficients = [1.0], rho = [0.0], n_supports = 1, support_vectors = [1.0], kernel_params = [1.0]>(x)", "invalid-model"),
    ],
)  # fmt: skip
def test_a_malformed_node_is_refused(call, code):
    model = parse(f"(float[2, 2, 2] x) => (float[2, 2, 2] y) {{ y = {call} }}")
    [refusal] = refusals(model, code, expand_domains=True)
    assert refusal.node == "y"


@pytest.mark.parametrize("call", ["Scaler<offset = [1.0, 2.0], scale = [1.0, 2.0]>", "Imputer<imputed_value_floats = [1.0, 2.0]>"])  # fmt: skip
def test_features_past_rank_two_are_refused(call):
    model = parse(f"(float[3, 2, 1] x) => (float[3, 2, 1] y) {{ y = ai.onnx.ml.{call}(x) }}")
    assert (
        "each feature at rank 3"
        in refusals(model, "unsupported-operator", expand_domains=True)[0].reason
    )


def test_sizes_that_a_converter_declares_wrongly_are_corrected():
    model = parse(
        """(float[N, 2] x) => (int64[1] label, float[N, 1] p) {
        found, p = ai.onnx.ml.LinearClassifier<coefficients = [1.0, -2.0, 0.5, 3.0], intercepts = [0.0, 1.0], classlabels_ints = [7, 3]>(x)
        label = Identity(found) }"""
    )
    assert_same(compiled(model)({"x": (x := real(4, 2))}), run_ort(model, x=x))


def test_a_missing_import_is_added():
    model = parse("(float[3] x) => (float[3] y) { y = com.microsoft.Gelu(x) }")
    del model.opset_import[0]
    assert_same(
        run_ort(normalized(model, target="ort").model, x=(x := real(3))), run_ort(model, x=x)
    )


def test_four_bits_in_an_old_ir_version():
    each = next(c for c in CASES.values() if c.op_type == "DequantizeLinear" and c.opset == 21)
    model = each.model()
    model.ir_version = 8
    each.assert_right(run_ort(normalized(model, expand_domains=True).model, **each.feeds))


def test_a_tree_with_a_cycle_is_refused():
    lists = {"nodes_treeids": [0, 0], "nodes_nodeids": [0, 1], "nodes_featureids": [0, 0], "nodes_values": [0.0, 0.0], "nodes_modes": ["BRANCH_LT", "LEAF"], "nodes_truenodeids": [0, 0], "nodes_falsenodeids": [1, 0]}  # fmt: skip
    tree = case(
        "TreeEnsembleRegressor",
        real(1, 1),
        domain="ai.onnx.ml",
        n_targets=1,
        answers=[real(1, 1)],
        **lists,
    )
    assert "cycle" in refusals(tree.model(), "unsupported-operator", expand_domains=True)[0].reason


def test_long_lists_are_kept_and_read():
    count = long_lists.MIN_LENGTH
    keys, values = np.arange(count) * 3, real(count)
    encoder = case(
        "LabelEncoder",
        np.int64([3, 4, keys[-1]]),
        domain="ai.onnx.ml",
        version=2,
        keys_int64s=keys,
        values_floats=values.tolist(),
    )
    model = encoder.model()
    assert normalized(model).model.graph.node == model.graph.node
    encoder.assert_right(run_ort(normalized(model, expand_domains=True).model, **encoder.feeds))


def test_an_operator_of_the_users_own_passes_a_target_with_a_warning():
    model = parse("(float[2] x) => (float[2] y) { y = own.Mystery(x) }")
    assert (
        "does not take the domain own"
        in normalized(model, target="onnx-mlir").report.warnings[0].reason
    )
    assert refusals(model, "unsupported-operator", expand_domains=True)


def test_zip_map_becomes_a_tensor_if_the_interface_may_change():
    model = parse(
        """(float[N, 2] x) => (int64[N] label, seq(map(int64, float)) odds) {
        label, p = ai.onnx.ml.LinearClassifier<coefficients = [1.0, -2.0, 0.5, 3.0], intercepts = [0.0, 1.0], classlabels_ints = [7, 3], post_transform = "SOFTMAX">(x)
        odds = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 3]>(p) }"""
    )
    with pytest.raises(onnx_norm.RefusedError, match="--allow interface"):
        onnx_norm.lower(model)
    labels, maps = run_ort(model, x=(x := real(4, 2)))
    expected = [labels, np.float32([[row[7], row[3]] for row in maps])]
    assert_same(compiled(model, allow=["interface"])({"x": x}), expected)
    assert (outcome := onnx_norm.verify(model, onnx_norm.lower(model, allow=["interface"]))), str(
        outcome
    )


@pytest.mark.parametrize("target", ["ort", "onnx-mlir", "int32"])
def test_packed_weights_are_not_read(target):
    packed = case(
        "MatMulNBits",
        real(1, 64),
        Stored(codes("u1", 64, 2, 16)),
        weight(128),
        K=64,
        N=64,
        block_size=32,
    )
    model = ir.from_proto(packed.model())
    stored = model.graph.initializers["x1"]
    stored.const_value = ir.LazyTensor(
        lambda: pytest.fail("read"), stored.dtype, stored.shape, name="x1"
    )
    result = onnx_norm.normalize(model, target, expand_domains=True).model
    assert max(value.const_value.nbytes for value in result.graph.initializers.values()) == 2048


DECODER = """(int64[batch, new] input_ids, int64[batch, total] attention_mask, float[batch, 1, past, 4] past_key) => (float[batch, 1, new, 4] y, float[batch, 1, total, 4] present)
    <float[3, 4] table = {1, 2, 3, 4, -1, 0, 2, 1, 0.5, 3, -2, 1}, int64[1] one = {1}, int64[2] middle = {1, 2}> {
    rows = Gather(table, input_ids) q = Unsqueeze(rows, one) present = Concat<axis = 2>(past_key, q)
    k = Transpose<perm = [0, 1, 3, 2]>(present) scores = MatMul(q, k) m = Unsqueeze(attention_mask, middle) f = Cast<to = 1>(m)
    kept = Mul(scores, f) y = MatMul(kept, present) }"""


@pytest.mark.parametrize("total", ["total", '"past + 1"'])
def test_verification_makes_the_mask_span_the_past_and_the_new_tokens(total):
    model = parse(DECODER.replace("total", total))
    assert (outcome := onnx_norm.verify(model, onnx_norm.lower(model))), str(outcome)


def test_verification_stays_within_a_cache_of_fixed_length():
    model = parse(
        """(float[B, 1, 32] qkv, float[B, 1, 6, 8] k, int32[B] last, int32 total) => (float[B, 1, 16] y, float[B, 1, 6, 8] k2, float[B, 1, 6, 8] v2) {
        y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(qkv, "", "", k, k, last, total) }"""
    )
    assert (outcome := onnx_norm.verify(model, onnx_norm.lower(model))), str(outcome)


def test_an_empty_past():
    feeds = {
        "input_ids": np.int64([[2, 0]]),
        "attention_mask": np.int64([[1, 0]]),
        "past_key": real(1, 1, 0, 4),
    }
    assert_same(compiled(model := parse(DECODER))(feeds), run_ort(model, **feeds))
    lowered = check_model(model, feeds, dims={"batch": 1, "new": 2, "total": 2, "past": 0})
    assert "'past_key' is empty" in str(lowered.report)
