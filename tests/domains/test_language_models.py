"""Expert layers and recurrences: how their work grows, their corners, and what is refused."""

import dataclasses

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnx_norm
from tests.consumers import run_on
from tests.domains import language_models
from tests.domains.support import Stored, case, real
from tests.domains.test_kernels import CASES
from tests.support import assert_same, compiled, op_types, refusals, run_ort
from tests.tools import needs_consumer


def first(op_type):
    return next(each for each in CASES.values() if each.op_type == op_type)


def changed(each, operands=None, **attributes):
    """The case with other operands, by position, and other attributes."""
    given = dict(enumerate(each.operands)) | (operands or {})
    listed = tuple(given.get(index) for index in range(max(given) + 1))
    return dataclasses.replace(each, operands=listed, attributes=each.attributes | attributes)


def expanded(each, **options):
    return onnx_norm.normalize(each.model(**options), "ort", expand_domains=True).model


@pytest.mark.parametrize(("tokens", "experts"), [(1, 64), (5, 64), (300, 64), (300, 3)])
def test_an_expert_layer_computes_few_more_rows_than_were_chosen(tokens, experts):
    weights = Stored(real(experts, 4, 4))
    each = case("MoE", real(tokens, 4), real(tokens, experts), weights, None, weights, k=2)
    model = expanded(each, dynamic=True)
    [loop] = (node for node in model.graph.node if node.op_type == "Loop")
    assert "MatMul" not in {node.op_type for node in model.graph.node}
    model.graph.output.append(onnx.ValueInfoProto(name=loop.output[0]))
    y, computed = run_ort(model, **each.feeds)
    each.assert_right([y])
    tiles, _, height = computed.shape
    assert tiles * height < 2 * (2 * tokens) and tiles <= min(2 * tokens, 2 * experts)


def test_weights_are_unpacked_only_within_the_loop():
    model = expanded(first("QMoE"))
    assert "BitShift" not in {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("engine", ["ort", pytest.param("jit", marks=pytest.mark.slow)])
def test_one_expert_layer_takes_any_number_of_tokens(engine):
    each = first("MoE")
    model = expanded(each, dynamic=True)
    program = compiled(model) if engine == "jit" else lambda feeds: run_ort(model, **feeds)
    for tokens in (0, 1, 70):
        x, logits = real(tokens, language_models.HIDDEN), real(tokens, language_models.EXPERTS)
        other = changed(each, {0: x, 1: logits})
        assert_same(program(other.feeds), other.expected() if tokens else [x], 2e-5)


@pytest.mark.consumers
@pytest.mark.parametrize("op_type", ["MoE", "QMoE"])
def test_openvino_takes_any_number_of_tokens_with_no_range(op_type):
    needs_consumer("openvino")
    each = first(op_type)
    model = onnx_norm.normalize(each.model(dynamic=True), "openvino").model
    hidden, experts = language_models.HIDDEN, language_models.EXPERTS
    others = [changed(each, {0: real(n, hidden), 1: real(n, experts)}) for n in (1, 9, 70)]
    found = run_on("openvino", model, [other.feeds for other in others])
    for other, actual in zip(others, found, strict=True):
        other.assert_right(actual)


def test_an_expert_that_is_not_chosen_may_hold_anything():
    each = first("MoE")
    weights, logits = each.operands[2].array.copy(), each.operands[1].copy()
    weights[0], logits[:, 0] = np.nan, -9
    each = changed(each, {1: logits, 2: Stored(weights)})
    assert np.isfinite(each.expected()).all()
    each.assert_right(run_ort(expanded(each), **each.feeds))


@pytest.mark.parametrize("family", ["experts", "quantized_experts", "experts_of_other_formats"])
def test_a_token_whose_logits_are_nan_gives_what_its_kernel_does(family):
    each = next(getattr(language_models, family)())
    logits = each.operands[1].copy()
    logits[0] = np.nan
    each = changed(each, {1: logits})
    each.assert_right(run_ort(expanded(each), **each.feeds))


def test_routing_weights_that_are_normalized_unasked_get_a_warning():
    for normalize, codes in ((0, ["ambiguous"]), (1, [])):
        model = changed(first("QMoE"), normalize_routing_weights=normalize).model()
        report = onnx_norm.normalize(model, "ort", expand_domains=True).report
        assert [warning.code for warning in report.warnings] == codes


def test_a_recurrence_is_not_unrolled():
    def attention(length):
        x = real(1, length, 4) / 4
        sizes = {"q_num_heads": 1, "kv_num_heads": 1}
        return case("LinearAttention", x, x, x, update_rule="linear", results=2, **sizes)

    assert op_types(expanded(attention(2))) == op_types(expanded(attention(500)))


@pytest.mark.parametrize("engine", ["ort", pytest.param("jit", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("op_type", "axis", "operands"),
    [("LinearAttention", 1, 3), ("CausalConvWithState", 2, 1), ("NGramHashMapping", 1, 1)],
)
def test_no_new_tokens(op_type, axis, operands, engine):
    each = first(op_type)
    each = changed(each, {i: each.operands[i].take([], axis) for i in range(operands)})
    model = expanded(each, dynamic=True)
    each.assert_right(
        compiled(model)(each.feeds) if engine == "jit" else run_ort(model, **each.feeds)
    )


@pytest.mark.parametrize(
    "op_type", ["GatedRMSNorm", "HyperConnectionPreMix", "ScaledSiLU", "VarlenCausalConvWithState"]
)
def test_bfloat16(op_type):
    each = first(op_type)
    narrow = {}
    for index, x in enumerate(each.operands):
        if (array := getattr(x, "array", x)) is not None and array.dtype == np.float32:
            narrow[index] = array.astype(ml_dtypes.bfloat16)
    each = dataclasses.replace(changed(each, narrow), tolerance=None)
    each.assert_right(run_ort(expanded(each), **each.feeds))


def test_a_state_without_a_past_has_the_type_of_the_queries():
    x = real(1, 3, 4, dtype="f2")
    sizes = {"q_num_heads": 2, "kv_num_heads": 2, "tolerance": None}
    each = case("LinearAttention", x, x, x, update_rule="linear", results=2, **sizes)
    model = each.model()
    model.graph.node[0].output[1] = "state"
    model.graph.node.append(onnx.helper.make_node("Identity", ["state"], ["y1"]))
    result = onnx_norm.normalize(model, "ort", expand_domains=True)
    assert {change.op_type for change in result.report.changes} <= {"LinearAttention", "", None}
    each.assert_right(run_ort(result.model, **each.feeds))


def test_a_shorter_sequence_of_sparse_attention_is_as_it_is_alone():
    each = next(e for e in language_models.sparse_attention() if e.operands[0].shape[1] == 1)
    both = changed(each, {8: np.int32([60, 35])})
    second = {index: both.operands[index][1:] for index in (0, 1, 2, 3, 4, 8)}
    alone = changed(each, second | {7: np.array(35, "i4")})
    result = onnx_norm.normalize(both.model(), "ort", expand_domains=True)
    alone.assert_right([y[1:] for y in run_ort(result.model, **both.feeds)])
    [warning] = result.report.warnings
    assert "not the longest" in warning.reason


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "named"),
    [
        ("MoE", {}, {"use_sparse_mixer": 1}, "use_sparse_mixer"),
        ("MoE", {}, {"activation_type": "geglu"}, "activation_type = 'geglu'"),
        ("MoE", {}, {"activation_type": "swiglu", "swiglu_fusion": 2}, "swiglu_fusion = 2"),
        ("MoE", {6: real(6, 64, 32)}, {}, "fc3_experts_weights"),
        ("QMoE", {}, {"weights_prepacked": 1}, "zero points for weights that are prepacked"),
        ("QMoE", {}, {"use_sparse_mixer": 1}, "use_sparse_mixer"),
        ("QMoE", {}, {"quant_type": "fp8"}, "quant_type = 'fp8'"),
        ("QMoE", {}, {"fc2_expert_weight_bits": 8}, "fc2_expert_weight_bits"),
        ("QMoE", {}, {"swiglu_limit_after_activation": 1}, "swiglu_limit_after_activation"),
        ("QMoE", {2: np.zeros((6, 32, 32), "u1")}, {}, "weights whose shape"),
        ("QMoE", {17: real(1)}, {}, "fc1_act_scale"),
        ("LinearAttention", {}, {"state_window": 2}, "state_window"),
        ("GatedDeltaNet", {}, {"gate_activation": "tanh"}, "gate_activation = 'tanh'"),
        ("CausalConvWithState", {}, {"ndim": 2}, "ndim"),
        ("VarlenCausalConvWithState", {7: real(9, 1)}, {}, "previous_mask"),
        ("GatedAdd", {3: real(1, 1)}, {}, "gate_weight"),
        ("MRotaryEmbedding", {}, {"mrope_layout": 2}, "mrope_layout = 2"),
    ],
)
def test_what_is_not_covered_is_named(op_type, operands, attributes, named):
    each = first(op_type)
    each = dataclasses.replace(changed(each, operands, **attributes), answers=each.expected())
    [refusal] = refusals(each.model(), "unsupported-operator", expand_domains=True)
    assert named in refusal.reason
